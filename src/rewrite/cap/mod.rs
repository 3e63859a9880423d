//! The cap: bounds each copy of a result, its notice included, and keeps all of it to be read back.

pub mod ask;
mod ends;
mod fit;
pub mod notice;
mod reading;
pub mod remainder;
pub mod rows;
pub mod search;
pub mod select;
pub mod tokens;

pub use fit::SMALL;
use fit::{Fitter, Measure};
use notice::{Cut, KEY};

use super::packed::packed_size;
use crate::policy::{Cap, Keep};
use crate::result::{Edited, ResultView, Text};
use crate::wire::json::{Doc, Edit, Json, quote};

/// Where `structuredContent` that is not an object goes, to make room for the notice.
const WRAPPER: &str = "result";

fn text_size(view: &ResultView) -> usize {
    view.texts.iter().map(|text| text.text().len()).sum()
}

pub fn exceeds(view: &ResultView, cap: &Cap) -> bool {
    // No copy is larger than the result as it is spelled, which settles most results with nothing decoded.
    let over = |bytes| {
        view.root.raw().len() > bytes
            && (view.structured.is_some_and(|json| Measure::Canonical.size(json, bytes) > bytes)
                || text_size(view) > bytes)
    };
    cap.bytes.is_some_and(over)
        || cap.rows.is_some_and(|rows| !rows::only(view, rows, cap.keep).is_empty())
        || cap.tokens.is_some_and(|most| tokens::exceed(view, most))
}

/// Edits that take the space out of the JSON in the text, if that is enough. Nothing is then lost, and no notice is needed.
pub fn compacted(view: &ResultView, cap: &Cap) -> Option<Vec<Edit>> {
    /// JSON has a token for far fewer bytes than this.
    const LONGEST_TOKEN: usize = 16;
    let most = cap.bytes.into_iter().chain(cap.tokens.map(|it| it.saturating_mul(LONGEST_TOKEN))).min()?;
    let mut roots = view.texts.iter().flat_map(Text::roots);
    roots.try_fold(most, |left, root| left.checked_sub(Measure::Spelled.size(root, left)))?;
    let compact = |root: Json| Vec::from_iter(Some(root.replace(root.compact())).filter(|it| it.with != root.raw()));
    let edits: Vec<_> = view.texts.iter().chain(view.mirrors()).flat_map(|text| text.edit_json(compact)).collect();
    (!edits.is_empty() && !Edited::after(view, edits.clone(), |view| exceeds(view, cap)).ok()?).then_some(edits)
}

/// `structuredContent` as it is cut.
struct Structured<'a> {
    json: Json<'a>,
    data: String,
    shown: Cut,
    is_whole: bool,
}

impl<'a> Structured<'a> {
    /// `json` is `whole`, less any rows over the cap.
    fn new(json: Json<'a>, whole: Json, bytes: usize, keep: Keep, notice: impl Fn(&Cut) -> String) -> Self {
        let size = Measure::Canonical.size(whole, usize::MAX);
        let all = Cut::least(size, rows::count(whole));
        let budget = bytes.saturating_sub(Self::frame(json, &notice(&all), "").len() + 1);
        // The notice of a tooltap behind this one would hide ours. It is read back with the rest.
        let own = json.get(KEY).and_then(|_| Doc::parse(json.edited(json.remove_keys(&[KEY]))).ok());
        let data = Fitter::new(Measure::Canonical, keep).json(own.as_ref().map_or(json, Doc::root), budget);
        let data = data.unwrap_or_else(|| "null".into());
        let shown = Doc::parse(data.as_str())
            .map(|it| (Measure::Canonical.size(it.root(), usize::MAX), rows::count(it.root())));
        let is_whole = shown.as_ref().is_ok_and(|(bytes, _)| *bytes == size);
        Self { json, shown: shown.map_or(all, |(bytes, rows)| all.to(bytes, rows)), data, is_whole }
    }

    fn frame(json: Json, notice: &str, data: &str) -> String {
        match data.strip_prefix('{') {
            _ if !json.is_object() => format!(r#"{{"{KEY}":{},"{WRAPPER}":{data}}}"#, quote(notice)),
            Some("}") | None => format!(r#"{{"{KEY}":{}}}"#, quote(notice)),
            Some(members) => format!(r#"{{"{KEY}":{},{members}"#, quote(notice)),
        }
    }
}

/// Edits that bring `view` within `bytes` and put the notice first. They are `whole`, less any rows over the cap.
pub fn cut(
    whole: &ResultView,
    view: &ResultView,
    bytes: Option<usize>,
    keep: Keep,
    notice: impl Fn(&Cut) -> String,
) -> Vec<Edit> {
    let bytes = bytes.unwrap_or(usize::MAX / 2);
    let copies = view.structured.zip(whole.structured);
    let structured = copies.map(|(json, whole)| Structured::new(json, whole, bytes, keep, &notice));
    let all = Cut::least(text_size(whole), rows::count_blocks(&whole.texts));
    let kept = Fitter::new(Measure::Spelled, keep).texts(&view.texts, bytes.saturating_sub(notice(&all).len()));
    let texts = || kept.iter().flatten().map(|text| &**text);
    let size = texts().map(str::len).sum();
    let (mut in_text, mut edits) = (notice(&all.to(size, rows::count_texts(texts()))), Vec::new());
    // A copy that has lost nothing says what the other has, if there is room.
    if let Some(Structured { json, data, shown, is_whole }) = structured {
        let borrowed = is_whole.then(|| Structured::frame(json, &in_text, &data)).filter(|it| it.len() <= bytes);
        edits.push(json.replace(borrowed.unwrap_or_else(|| Structured::frame(json, &notice(&shown), &data))));
        let has_all = texts().map(packed_size).sum::<usize>()
            == whole.texts.iter().map(|it| packed_size(it.text())).sum::<usize>();
        in_text = Some(notice(&shown)).filter(|it| has_all && size + it.len() <= bytes).unwrap_or(in_text);
    }
    let notice = in_text;
    if view.blocks().next().is_none() {
        return edits.into_iter().chain(view.prepend_text(&notice)).collect();
    }
    let mut kept = view.texts.iter().map(Text::text).zip(kept);
    let blocks = view.blocks().filter_map(|block| match view.block_text(block) {
        None => Some(block.raw().to_owned()),
        Some(string) => match kept.next()? {
            (text, Some(kept)) if kept == text => Some(block.raw().to_owned()),
            // The pages name a resource only among other texts, so one that is alone stays, even with nothing in it.
            (_, kept) => {
                let stays = view.texts.len() == 1 && view.resource_of(block).is_some();
                let kept = kept.filter(|it| !it.is_empty()).or(stays.then_some("".into()))?;
                Some(block.edited(vec![string.replace(quote(&kept))]))
            }
        },
    });
    let blocks: Vec<_> = [view.text_block(&notice)].into_iter().chain(blocks).collect();
    edits.extend(view.set_blocks(&blocks));
    edits
}
