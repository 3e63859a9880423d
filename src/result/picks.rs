//! Where a policy's path or pattern finds something in a result, and how to put other text there.

use std::ops::Range;

use super::matches::{Match, Matches};
use super::search::{Place, Search};
use super::text::Text;
use super::view::ResultView;
use crate::policy::Pick;
use crate::record::state::Datum;
use crate::wire::json::{Edit, Json, MOST_ADDED};

/// What of a pattern's match counts.
#[derive(Clone, Copy)]
pub enum Part {
    Whole,
    FirstGroup,
}

/// Finds the value that a pattern picks, which is its first group if it has one.
impl Search for Pick {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        match self {
            Self::Pattern(pattern) if pattern.captures_len() > 1 && place != Place::Key => {
                pattern.captures_iter(text).filter_map(|it| Some(it.get(1)?.range())).collect()
            }
            Self::Pattern(pattern) => Search::find(pattern, text, place),
            Self::Path(_) => Vec::new(),
        }
    }
}

impl ResultView<'_> {
    /// What `pick` finds, those of `structuredContent` first. It looks only as far as is asked for.
    pub fn read<'v>(&'v self, pick: &'v Pick) -> Box<dyn Iterator<Item = Datum> + 'v> {
        match pick {
            Pick::Path(path) => {
                let roots = self.structured.into_iter().chain(self.texts.iter().flat_map(Text::roots));
                Box::new(roots.flat_map(|root| path.find(root)).map(Datum::of))
            }
            Pick::Pattern(_) => {
                Box::new(self.search_structured(pick).chain(self.search_texts(pick)).map(|hit| hit.datum))
            }
        }
    }

    /// Where `pick` finds something.
    pub fn matches<'v>(&'v self, pick: &'v Pick, part: Part) -> Matches<'v> {
        self.matches_of(pick, part, |_| true)
    }

    /// Where `pick` finds a text that is `wanted`.
    pub fn matches_of<'v>(
        &'v self,
        pick: &'v Pick,
        part: Part,
        wanted: impl Fn(&str) -> bool + Copy + 'v,
    ) -> Matches<'v> {
        let path = match (pick, part) {
            (Pick::Path(path), _) => path,
            (Pick::Pattern(pattern), Part::Whole) => {
                return self.search(pattern).only(move |it| wanted(&it.datum.text));
            }
            (Pick::Pattern(_), Part::FirstGroup) => return self.search(pick).only(move |it| wanted(&it.datum.text)),
        };
        let within = move |root: Json<'v>, level| {
            path.find(root).filter(move |json| wanted(&json.to_text())).map(move |json| Match::of(json, level))
        };
        let in_text =
            move |text: &'v Text| Matches::new(text.roots().flat_map(move |root| within(root, 1))).located(text.string);
        let in_texts = |texts: &'v [Text]| Matches::new(texts.iter().flat_map(in_text));
        let in_structured = Matches::new(self.structured.into_iter().flat_map(move |json| within(json, 0)));
        in_structured.merged(in_texts(self.mirrors())).merged(in_texts(&self.texts))
    }

    /// Makes the edit that `edit` gives for each match, unless it lies within an earlier one. An edit takes many times the memory
    /// of a tiny value, so those that stand close together are joined. No other edit of their change may therefore fall among them.
    pub fn edit_each(&self, matches: Matches, mut edit: impl FnMut(Match) -> Option<Edit>) -> Vec<Edit> {
        const CLOSE: usize = 16;
        // A longer edit would be copied each time that it outgrows its room.
        const LONG: usize = 4000;
        let (spelled, start, mut edits) = (self.root.raw(), self.root.span().start, Vec::<Edit>::new());
        let (mut changed_to, mut added) = (0, 0);
        for hit in matches {
            let Some(edit) = Some(hit).filter(|hit| hit.range.start >= changed_to).and_then(&mut edit) else {
                continue;
            };
            (changed_to, added) = (edit.range.end, added + edit.growth());
            match edits.last_mut() {
                Some(last) if edit.range.start < last.range.end + CLOSE && last.with.len() < LONG => {
                    last.with.extend([&spelled[last.range.end - start..edit.range.start - start], &edit.with]);
                    last.range.end = edit.range.end;
                }
                _ => edits.push(edit),
            }
            // These edits will be refused, so the rest need not take memory.
            if added > MOST_ADDED {
                break;
            }
        }
        edits
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::json::Doc;

    #[test]
    fn matches_that_nest_or_stand_close_are_each_replaced_once_in_every_copy() {
        let data = |[n, word, inner]: [Value; 3]| json!({"a": [n, n, word, inner], "é\n": "x".repeat(99), "b": {"a": [n], "c": word, "kept": [[1]]}});
        let result = |data: Value| {
            let (text, mirror) = (data.to_string(), json!([data.to_string(), data]));
            json!({"content": [{"type": "text", "text": text}], "structuredContent": mirror}).to_string()
        };
        let doc = Doc::parse(result(data([json!(1), json!("\"😀"), json!({"a": [2]})]))).unwrap();
        let view = ResultView::of_mcp(doc.root());
        let [items, field] = ["$..a[*]", "$..c"].map(|path| Pick::Path(path.parse().unwrap()));
        let all = view.matches(&items, Part::Whole).merged(view.matches(&field, Part::Whole));
        let edits = view.edit_each(all, |hit| Some(hit.replace("\"-")));
        assert!(edits.len() <= 9, "{} edits were not joined", edits.len());
        assert_eq!(doc.edited(edits), result(data([0; 3].map(|_| json!("\"-")))));
    }
}
