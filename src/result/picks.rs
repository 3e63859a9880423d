//! Where a policy's path or pattern finds something in a result.

use std::ops::Range;

use super::matches::{Match, Matches};
use super::search::{Place, Search};
use super::text::Text;
use super::view::ResultView;
use crate::policy::Pick;
use crate::record::state::Datum;
use crate::wire::json::Json;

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
            Pick::Pattern(_) => Box::new(self.search_each_copy(pick).map(|hit| hit.datum)),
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
            move |text: &'v Text| Matches::located(text.roots().flat_map(move |root| within(root, 1)), text.string);
        let in_texts = |texts: &'v [Text]| Matches::new(texts.iter().flat_map(in_text));
        let in_structured = Matches::new(self.structured.into_iter().flat_map(move |json| within(json, 0)));
        in_structured.merged(in_texts(self.mirrors())).merged(in_texts(&self.texts))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::json::Doc;

    #[test]
    fn matches_that_nest_or_are_many_are_each_replaced_once_in_every_copy() {
        let data = |[n, word, inner]: [Value; 3]| json!({"a": [n, n, word, inner], "many": {"a": vec![&n; 300]}, "é\n": "x".repeat(99), "b": {"a": [n], "c": word, "kept": [[1]]}});
        let result = |data: Value| {
            let (text, mirror) = (data.to_string(), json!([data.to_string(), data]));
            json!({"content": [{"type": "text", "text": text}], "structuredContent": mirror}).to_string()
        };
        let doc = Doc::parse(result(data([json!(1), json!("\"😀"), json!({"a": [2]})]))).unwrap();
        let view = ResultView::of_mcp(doc.root());
        let [items, field] = ["$..a[*]", "$..c"].map(|path| Pick::Path(path.parse().unwrap()));
        let all = view.matches(&items, Part::Whole).merged(view.matches(&field, Part::Whole));
        let edits = all.edit_each(view.root, |hit| Some(hit.replace("\"-")));
        assert_eq!(edits.len(), 1);
        assert_eq!(doc.edited(edits), result(data([0; 3].map(|_| json!("\"-")))));
    }
}
