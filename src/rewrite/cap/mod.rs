//! The cap: bounds each copy of a result, its notice included, and keeps all of it to be read back.

pub mod ask;
mod fit;
pub mod notice;
pub mod remainder;
pub mod rows;
pub mod search;

pub use fit::SMALL;
use fit::{Fitter, Measure};
use notice::{Cut, KEY};

use crate::policy::Cap;
use crate::result::{ResultView, Text};
use crate::wire::json::{Doc, Edit, quote};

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
    cap.bytes.is_some_and(over) || cap.rows.is_some_and(|rows| !rows::first(view, rows).is_empty())
}

/// Edits that bring `view` within `bytes` and put the notice first. They are `whole`, less any rows over the cap.
pub fn cut(whole: &ResultView, view: &ResultView, bytes: Option<usize>, notice: impl Fn(&Cut) -> String) -> Vec<Edit> {
    let bytes = bytes.unwrap_or(usize::MAX / 2);
    let mut edits = Vec::new();
    let structured = view.structured.zip(whole.structured).map(|(json, whole)| {
        let all = Cut::none(Measure::Canonical.size(whole, usize::MAX), rows::count(whole));
        let frame = |notice: &str, data: &str| match data.strip_prefix('{') {
            _ if !json.is_object() => format!(r#"{{"{KEY}":{},"{WRAPPER}":{data}}}"#, quote(notice)),
            Some("}") | None => format!(r#"{{"{KEY}":{}}}"#, quote(notice)),
            Some(members) => format!(r#"{{"{KEY}":{},{members}"#, quote(notice)),
        };
        let budget = bytes.saturating_sub(frame(&notice(&all), "").len() + 1);
        // The notice of a tooltap behind this one would hide ours. It is read back with the rest.
        let own = json.get(KEY).and_then(|_| Doc::parse(json.edited(json.remove_keys(&[KEY]))).ok());
        let data = Fitter::new(Measure::Canonical)
            .json(own.as_ref().map_or(json, Doc::root), budget)
            .unwrap_or_else(|| "null".into());
        let shown = Doc::parse(data.as_str())
            .map(|it| (Measure::Canonical.size(it.root(), usize::MAX), rows::count(it.root())));
        let notice = notice(&shown.map_or(all, |(bytes, rows)| all.to(bytes, rows)));
        edits.push(json.replace(frame(&notice, &data)));
        notice
    });
    let all = Cut::none(text_size(whole), rows::count_blocks(&whole.texts));
    let kept = Fitter::new(Measure::Spelled).texts(&view.texts, bytes.saturating_sub(notice(&all).len()));
    let shown = all.to(
        kept.iter().flatten().map(|text| text.len()).sum(),
        rows::count_texts(kept.iter().flatten().map(|text| &**text)),
    );
    let notice = structured.filter(|_| kept.is_empty()).unwrap_or_else(|| notice(&shown));
    if view.blocks().next().is_none() {
        return edits.into_iter().chain(view.prepend_text(&notice)).collect();
    }
    let mut kept = view.texts.iter().map(Text::text).zip(kept);
    let blocks = view.blocks().filter_map(|block| match view.block_text(block) {
        None => Some(block.raw().to_owned()),
        Some(string) => match kept.next()? {
            (text, Some(kept)) if kept == text => Some(block.raw().to_owned()),
            (_, kept) => Some(block.edited(vec![string.replace(quote(&kept.filter(|it| !it.is_empty())?))])),
        },
    });
    let blocks: Vec<_> = [view.text_block(&notice)].into_iter().chain(blocks).collect();
    edits.extend(view.set_blocks(&blocks));
    edits
}
