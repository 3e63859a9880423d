//! Where a policy's path or pattern finds something in a result, and how to put other text there. A result of tiny values has
//! millions of such places, so they are found one by one, in the order of the text, and never held all at once.

use std::cmp::Reverse;

use super::search::{Match, Part, by_pattern};
use super::text::Text;
use super::view::ResultView;
use crate::policy::Pick;
use crate::record::state::Datum;
use crate::wire::json::{Edit, Json};

/// Matches in the order of the text. Of two that start together, the longer comes first.
pub struct Matches<'v>(Box<dyn Iterator<Item = Match> + 'v>);

fn rank(hit: &Match) -> (usize, Reverse<usize>) {
    (hit.range.start, Reverse(hit.range.end))
}

impl Iterator for Matches<'_> {
    type Item = Match;

    fn next(&mut self) -> Option<Match> {
        self.0.next()
    }
}

impl<'v> Matches<'v> {
    pub fn sorted(mut matches: Vec<Match>) -> Self {
        matches.sort_by_key(rank);
        Self(Box::new(matches.into_iter()))
    }

    /// Those of both. Where they are equal, one of these comes first.
    pub fn merged(self, others: Self) -> Self {
        let (mut these, mut others) = (self.peekable(), others.peekable());
        Self(Box::new(std::iter::from_fn(move || {
            others.next_if(|other| these.peek().is_none_or(|this| rank(other) < rank(this))).or_else(|| these.next())
        })))
    }
}

impl ResultView<'_> {
    /// What `pick` finds, those of `structuredContent` first. A path is followed only as far as is asked for.
    pub fn read<'v>(&'v self, pick: &'v Pick) -> Box<dyn Iterator<Item = Datum> + 'v> {
        match pick {
            Pick::Path(path) => {
                let roots = self.structured.into_iter().chain(self.texts.iter().flat_map(Text::roots));
                Box::new(roots.flat_map(|root| path.find(root)).map(Datum::of))
            }
            Pick::Pattern(pattern) => {
                Box::new(self.search(&by_pattern(pattern, Part::FirstGroup)).into_iter().map(|hit| hit.datum))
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
        let path = match pick {
            Pick::Path(path) => path,
            Pick::Pattern(pattern) => {
                let mut found = self.search(&by_pattern(pattern, part));
                found.retain(|hit| wanted(&hit.datum.text));
                return Matches::sorted(found);
            }
        };
        let within = move |root: Json<'v>, level| {
            path.find(root).filter(move |json| wanted(&json.to_text())).map(move |json| Match::of(json, level))
        };
        let in_texts = |texts: &'v [Text]| {
            Matches(Box::new(texts.iter().flat_map(move |text| {
                let (found, mut locator) = (text.roots().flat_map(move |root| within(root, 1)), text.string.locator());
                found.map(move |mut hit| {
                    hit.range = locator.range(hit.range);
                    hit
                })
            })))
        };
        let in_structured = Matches(Box::new(self.structured.into_iter().flat_map(move |json| within(json, 0))));
        in_structured.merged(in_texts(self.mirrors())).merged(in_texts(&self.texts))
    }

    /// Makes the edit that `edit` gives for each match, unless it lies within an earlier one. An edit takes many times the memory
    /// of a tiny value, so those that stand close together are joined. They must therefore be all the edits of their change.
    pub fn edit_each(&self, matches: Matches, edit: impl FnMut(Match) -> Option<Edit>) -> Vec<Edit> {
        const CLOSE: usize = 16;
        // A longer edit would be copied each time that it outgrows its room.
        const LONG: usize = 4000;
        let (spelled, start, mut edits) = (self.root.raw(), self.root.span().start, Vec::<Edit>::new());
        for edit in matches.filter_map(edit) {
            match edits.last_mut() {
                Some(last) if edit.range.start < last.range.end => {}
                Some(last) if edit.range.start < last.range.end + CLOSE && last.with.len() < LONG => {
                    last.with.extend([&spelled[last.range.end - start..edit.range.start - start], &edit.with]);
                    last.range.end = edit.range.end;
                }
                _ => edits.push(edit),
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
