//! Where a run's agent can have taken an argument from: content, the other fields of results, and the user's prompt.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use memchr::memmem;
use regex::Regex;
use rpds::HashTrieSetSync;

use super::names::continues;
use super::word_index::WordIndex;
use crate::base::rows::Row;
use crate::base::sorted_set::SortedSet;
use crate::base::table::Table;
use crate::record::state::Source;
use crate::wire::json::{Json, Kind};

/// Agents add and drop these at will.
static START_OF_URL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(?:https?://(?:www\.)?|www\.|mailto:)").expect("the pattern is fixed"));

#[derive(Clone, Default)]
pub struct Sources(Option<Arc<Known>>);

#[derive(Clone, Default)]
struct Known {
    /// A text's meaning is the name of a value that picked it.
    content: Table,
    content_words: WordIndex,
    fields: SortedSet<u64>,
    prompts: HashTrieSetSync<String>,
}

/// The form in which texts are compared: in lower case, with single spaces, and without the start or the last slash of a URL.
pub fn plain(text: &str) -> String {
    let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    START_OF_URL.replace_all(&spaced, "").trim_end_matches('/').into()
}

pub fn digest(plain: &str) -> u64 {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(plain.as_bytes()).finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

/// The strings and numbers in `json`.
pub fn fields(json: Json<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    let all = json.containers().flat_map(Json::values).chain([json]);
    all.filter(|it| matches!(it.kind(), Kind::String | Kind::Number)).map(Json::to_text)
}

/// Whether `part` stands in `text`, and is not just a piece of a longer name there.
fn stands_in(part: &str, text: &str) -> bool {
    !part.is_empty() && memmem::find_iter(text.as_bytes(), part).any(|at| is_apart(text, at..at + part.len()))
}

/// Whether no name runs on past either end of this part of `text`.
pub fn is_apart(text: &str, part: std::ops::Range<usize>) -> bool {
    !continues(text[..part.start].chars().rev()) && !continues(text[part.end..].chars())
}

impl Sources {
    pub fn add(&mut self, source: Source) {
        let known = Arc::make_mut(self.0.get_or_insert_default());
        match source {
            Source::Content { value, text } => {
                known.content_words.add(&text, known.content.push(Row::new(&text, &value, ())));
            }
            Source::Fields(digests) => known.fields.add(digests),
            Source::Prompt(text) => known.prompts.insert_mut(text),
        }
    }

    pub fn has(&self, source: &Source) -> bool {
        self.0.as_ref().is_some_and(|known| match source {
            Source::Content { value, text } => known.content.has(Row::new(text, value, ())),
            Source::Fields(digests) => digests.iter().all(|digest| known.fields.contains(*digest)),
            Source::Prompt(text) => known.prompts.contains(text),
        })
    }

    pub fn has_field(&self, digest: u64) -> bool {
        self.0.as_ref().is_some_and(|known| known.fields.contains(digest))
    }

    pub fn all(&self) -> impl Iterator<Item = Source> {
        self.0.iter().flat_map(|known| {
            let content = known
                .content
                .rows()
                .iter()
                .map(|it| Source::Content { value: it.meaning.into(), text: it.word.into() });
            let fields = Source::Fields(known.fields.within(0..=u64::MAX).flatten().copied().collect());
            content.chain([fields]).chain(known.prompts.iter().cloned().map(Source::Prompt))
        })
    }

    pub fn has_prompt(&self) -> bool {
        self.0.as_ref().is_some_and(|known| !known.prompts.is_empty())
    }

    pub fn is_in_prompt(&self, plain: &str) -> bool {
        self.0.iter().flat_map(|known| &known.prompts).any(|prompt| stands_in(plain, prompt))
    }

    /// Whether it was a whole field that the values `from` did not pick.
    pub fn is_field(&self, plain: &str, from: &[&str]) -> bool {
        let mut picked = self.0.iter().flat_map(|known| known.content.get(plain)).peekable();
        self.has_field(digest(plain)) || (picked.peek().is_some() && picked.all(|it| !from.contains(&it.meaning)))
    }

    pub fn is_in_content(&self, plain: &str, from: &[&str]) -> bool {
        let Some(known) = &self.0 else { return false };
        let (rows, holds_it) =
            (known.content.rows(), |it: Row<()>| from.contains(&it.meaning) && stands_in(plain, it.word));
        match known.content_words.may_hold(plain) {
            Some(numbers) => numbers.map(|number| rows.get(number)).any(holds_it),
            None => rows.iter().any(holds_it),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_is_found_as_by_reading_all_of_it() {
        let mut random = fastrand::Rng::with_seed(18);
        let mut text = |most: usize| {
            let parts = ["a", "b", "é", "7", "_", " ", " ", ".", "-", "@"];
            (0..random.usize(1..most)).map(|_| parts[random.usize(..parts.len())]).collect::<String>()
        };
        let (mut sources, mut all, mut found) = (Sources::default(), Vec::new(), 0);
        for _ in 0..200 {
            sources.add(Source::Content { value: "body".into(), text: all.push_mut(text(30)).clone() });
            sources.add(Source::Content { value: "other".into(), text: text(30) });
            for phrase in (0..10).map(|_| text(7)) {
                let expected = all.iter().any(|text| stands_in(&phrase, text));
                assert_eq!(sources.is_in_content(&phrase, &["body"]), expected, "{phrase:?}");
                found += usize::from(expected);
            }
        }
        assert!((300..1700).contains(&found), "{found}");
    }
}
