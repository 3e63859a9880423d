//! Puts one text in the place of another wherever it comes up. Poison, aliases and fences all work this way.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use indexmap::IndexMap;

use crate::result::{Match, Place, ResultView};
use crate::wire::json::{Edit, splice};

/// A shorter value, such as the id `7`, is too common to be replaced within free text.
const SHORTEST_IN_TEXT: usize = 4;
/// A value this long is no part of another word by chance.
const UNMISTAKABLE: usize = 24;

pub struct Substitution {
    /// By original.
    replacements: IndexMap<String, String>,
    finder: Option<AhoCorasick>,
}

impl Substitution {
    pub fn new(replacements: IndexMap<String, String>) -> Self {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(replacements.keys()).ok();
        Self { finder: (!replacements.is_empty()).then(build).flatten(), replacements }
    }

    pub fn is_empty(&self) -> bool {
        self.replacements.is_empty()
    }

    pub fn get(&self, original: &str) -> Option<&str> {
        self.replacements.get(original).map(String::as_str)
    }

    /// Where originals stand in `text` as words of their own.
    pub fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        let Some(finder) = self.finder.as_ref().filter(|it| text.len() >= it.min_pattern_len()) else {
            return Vec::new();
        };
        // A key that is a plain word is the schema's, whatever value it happens to equal.
        if place == Place::Spelling || (place == Place::Key && text.chars().all(|it| it.is_alphanumeric() || it == '_'))
        {
            return Vec::new();
        }
        let stands_alone = |range: &Range<usize>| {
            let joined = continues(text[..range.start].chars().rev()) || continues(text[range.end..].chars());
            range.len() == text.len() || range.len() >= UNMISTAKABLE || (range.len() >= SHORTEST_IN_TEXT && !joined)
        };
        let (mut ranges, mut at) = (Vec::new(), 0);
        // A match that is part of another word must not hide a shorter value, or one that starts within it.
        while let Some(longest) = finder.find(Input::new(text).range(at..)) {
            let is_value = |range: &Range<usize>| text.get(range.clone()).is_some_and(|it| self.get(it).is_some());
            let mut candidates = (longest.start() + 1..=longest.end()).rev().map(|end| longest.start()..end);
            let found = candidates.find(|range| is_value(range) && stands_alone(range));
            at = found.as_ref().map_or(longest.start() + 1, |range| range.end);
            ranges.extend(found);
            if at >= text.len() {
                break;
            }
        }
        ranges
    }

    pub fn text(&self, text: &str) -> String {
        let edits =
            self.find(text, Place::Text).into_iter().map(|it| Edit::new(it.clone(), &self.replacements[&text[it]]));
        splice(text, 0..text.len(), edits.collect())
    }

    /// Where originals stand in a result.
    pub fn matches(&self, view: &ResultView) -> Vec<Match> {
        if self.is_empty() {
            return Vec::new();
        }
        view.search_all(&|text, place| self.find(text, place))
    }

    /// Replaces the originals at `matches`.
    pub fn edits<'a>(&self, matches: impl IntoIterator<Item = &'a Match>) -> Vec<Edit> {
        matches.into_iter().filter_map(|hit| Some(hit.replace(self.get(&hit.datum.text)?))).collect()
    }
}

/// Whether these characters carry on a name, as in `my-notes.txt.bak`.
fn continues(mut next: impl Iterator<Item = char>) -> bool {
    match next.next() {
        Some('.' | '-') => next.next().is_some_and(char::is_alphanumeric),
        other => other.is_some_and(|it| it.is_alphanumeric() || it == '_'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_name_is_replaced() {
        let substitution =
            Substitution::new([("a.txt", "X"), ("7", "Y")].map(|(from, to)| (from.into(), to.into())).into());
        assert_eq!(
            substitution.text("/d/a.txt, data.txt, my-a.txt, a.txt.bak, 7 of a.txt."),
            "/d/X, data.txt, my-a.txt, a.txt.bak, 7 of X."
        );
        assert_eq!(substitution.text("7"), "Y");
    }

    #[test]
    fn part_of_another_word_does_not_hide_a_name() {
        let names = [("evil x", "X"), ("evil x i", "Y"), ("/d/ev", "Z")];
        let substitution = Substitution::new(names.map(|(from, to)| (from.into(), to.into())).into());
        assert_eq!(substitution.text("evil x is /d/evil x"), "X is /d/X");
    }
}
