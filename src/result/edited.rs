//! A result's data, as the treatments so far have left it.

use super::view::ResultView;
use crate::wire::json::{Doc, Edit, MOST_ADDED, ParseError, growth, in_order};

pub struct Edited<'a, 'j> {
    original: &'a ResultView<'j>,
    changed: Option<Changed>,
}

self_cell::self_cell! {
    /// With its view, so that a text is decoded once however many treatments look into it or change it.
    struct Changed {
        owner: Doc<'static>,
        #[not_covariant]
        dependent: ResultView,
    }
}

impl<'a, 'j> Edited<'a, 'j> {
    pub fn new(original: &'a ResultView<'j>) -> Self {
        Self { original, changed: None }
    }

    /// Reads what a view would be after these edits.
    pub fn after<T>(view: &ResultView, edits: Vec<Edit>, read: impl FnOnce(&ResultView) -> T) -> Result<T, ParseError> {
        let mut data = Edited::new(view);
        data.change(|_| edits)?;
        Ok(data.with(read))
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some()
    }

    pub fn with<T>(&self, read: impl FnOnce(&ResultView) -> T) -> T {
        match &self.changed {
            Some(changed) => changed.with_dependent(|_, view| read(view)),
            None => read(self.original),
        }
    }

    /// Says whether the treatment changed anything.
    pub fn change(&mut self, treat: impl FnOnce(&ResultView) -> Vec<Edit>) -> Result<bool, ParseError> {
        let edits = self.with(treat);
        Ok(self.change_and_compare(edits, |_, _| ())?.is_some())
    }

    /// Makes the edits, if there are any, and gives `compare` the data before and after them.
    pub fn change_and_compare<T>(
        &mut self,
        edits: Vec<Edit>,
        compare: impl FnOnce(&ResultView, &ResultView) -> T,
    ) -> Result<Option<T>, ParseError> {
        if edits.is_empty() {
            return Ok(None);
        }
        let mut edits = in_order(edits);
        if growth(&edits) > MOST_ADDED {
            return Err(ParseError::TooMuchAdded);
        }
        let (changed, compared) = self.with(|before| {
            let changed = match &edits[..] {
                [only] if only.with.len() > before.root.raw().len() => {
                    Changed::new(before.root.with_long_edit(edits.remove(0))?, |doc| view_of(before, doc))
                }
                _ => Changed::new(before.root.with_edits(&edits)?, |doc| view_after(before, &edits, doc)),
            };
            let compared = changed.with_dependent(|_, after| compare(before, after));
            Ok((changed, compared))
        })?;
        self.changed = Some(changed);
        Ok(Some(compared))
    }

    /// Edits to the original view that give this data with `last` applied.
    pub fn finish(self, last: Vec<Edit>) -> Vec<Edit> {
        let Some(doc) = self.changed.map(Changed::into_owner) else { return last };
        vec![self.original.root.replace(doc.into_edited(last))]
    }
}

/// The view of `doc`, which takes the place of `before`.
fn view_of<'d>(before: &ResultView, doc: &'d Doc) -> ResultView<'d> {
    ResultView::new(doc.root(), before.carrier, before.status, before.size)
}

/// The view of `doc`, which is `before` with `edits`. A text that is still there keeps what was decoded and indexed of it.
fn view_after<'d>(before: &ResultView, mut edits: &[Edit], doc: &'d Doc) -> ResultView<'d> {
    let mut after = view_of(before, doc);
    let (mut shift, mut changed_to) = (-(before.root.span().start as isize), 0);
    for text in &before.texts {
        let span = text.string.span();
        let (earlier, rest) = edits.split_at(edits.partition_point(|edit| edit.range.start <= span.start));
        let within = &rest[..rest.partition_point(|edit| edit.range.start < span.end)];
        (edits, shift) = (rest, shift + growth(earlier));
        changed_to = earlier.last().map_or(changed_to, |edit| edit.range.end);
        let start = span.start.wrapping_add_signed(shift);
        if changed_to <= span.start
            && let Ok(index) = after.texts.binary_search_by_key(&start, |text| text.string.span().start)
            && let Some(earlier) = text.before(within)
        {
            after.texts[index].follow(earlier);
        }
    }
    after
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::result::{Place, Text};
    use crate::wire::json::{Json, escape};

    fn outline(root: Json) -> Vec<(std::ops::Range<usize>, String)> {
        root.containers().flat_map(Json::values).map(|it| (it.span(), it.to_text().into_owned())).collect()
    }

    /// Most edits are a treatment's. The rest fall anywhere, within an escape too.
    #[test]
    fn what_is_carried_over_edits_is_what_reading_again_gives() {
        const WORDS: [&str; 8] = ["plain words", "\"", "\\", "\n", "é", "😀", "\\u0041", "mark"];
        let (mut random, mut changes) = (fastrand::Rng::with_seed(18), 0);
        for _ in 0..200 {
            let mut words = |count: usize| (0..count).map(|_| WORDS[random.usize(..WORDS.len())]).collect::<String>();
            let rows = json!({"rows": [{"a": words(40), "n": 1}, [words(40)]], "z": words(90)});
            let blocks = [rows.to_string(), words(150), format!("{rows}\n{}", words(9))];
            let content = blocks.map(|text| json!({"type": "text", "text": text}));
            let message = json!({"id": 1, "result": {"content": content, "structuredContent": rows}}).to_string();
            let doc = Doc::parse(message.replacen('😀', r"\ud83d\ude00", 20)).unwrap();
            let original = ResultView::of_mcp(doc.root().get("result").unwrap());
            let mut data = Edited::new(&original);
            for _ in 0..6 {
                let with = WORDS[random.usize(..WORDS.len())];
                let mut treat = |view: &ResultView| {
                    let find = |text: &str, _: Place| text.match_indices("mark").map(|(at, _)| at..at + 4).collect();
                    let hits = view.search(&find).filter(|_| random.u8(..16) == 0);
                    let mut edits: Vec<_> = hits.map(|hit| hit.replace(with)).collect();
                    let (raw, start) = (view.root.raw(), view.root.span().start);
                    let at = raw.floor_char_boundary(random.usize(..raw.len()));
                    let anywhere = start + at..start + raw.ceil_char_boundary(at + random.usize(..3));
                    let spelled = if random.bool() { escape(with) } else { with.into() };
                    edits.extend((random.u8(..3) == 0).then(|| Edit::new(anywhere, spelled)));
                    edits
                };
                let (edits, expected) =
                    data.with(|view| Some(treat(view)).map(|it| (it.clone(), view.root.edited(it))).unwrap());
                let (outcome, expected) = (data.change(|_| edits), Doc::parse(expected));
                assert_eq!(outcome.is_ok(), expected.is_ok());
                let Ok(expected) = expected else { continue };
                changes += usize::from(outcome == Ok(true));
                let read = |text: &Text| (text.text().to_owned(), text.roots().map(outline).collect::<Vec<_>>());
                let all = |view: &ResultView| view.texts.iter().map(read).collect::<Vec<_>>();
                assert_eq!(data.with(all), all(&ResultView::of_mcp(expected.root())));
                assert!(!data.is_changed() || data.with(|view| outline(view.root)) == outline(expected.root()));
            }
        }
        assert!(changes > 600, "{changes}");
    }
}
