//! Puts one text in the place of another wherever it comes up. Poison, aliases and fences all work this way.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;

use super::names::{SHORTEST_IN_TEXT, find_names, is_servers_word};
use super::swapped::Swapped;
use crate::base::dictionary::Dictionary;
use crate::base::rows::{Row, RowNumber};
use crate::record::state::{Fact, Swap};
use crate::result::{Matches, Place, ResultView, Search};
use crate::wire::json::{Edit, splice};

/// A longer original is kept with its whole replacement, which is then not many times its size.
pub(super) const LONGEST_WRAPPED: usize = 64;
/// A run has a payload, a few canaries and a fence. Each wrapper is looked for in every request.
const MOST_WRAPPERS: usize = 8;
const NO_WRAPPER: u8 = u8::MAX;
/// For so few originals and at least so many bytes, a pass for each is faster than a look into each string.
const FEW: u32 = 16;
const WORTH_A_PASS: usize = 512;

/// Replacements, by their originals.
#[derive(Clone, Default)]
pub struct Substitution {
    /// A row's meaning is the replacement, unless it has a wrapper.
    pub(super) originals: Dictionary<Note>,
    wrappers: Vec<Arc<Wrapper>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Note {
    is_string: bool,
    wrapper: u8,
}

/// What a payload or a fence puts around a value. It is kept once, however many values it stands around.
pub(super) struct Wrapper {
    pub before: Box<str>,
    pub after: Box<str>,
}

impl Wrapper {
    pub fn new(before: &str, after: &str) -> Self {
        Self { before: before.into(), after: after.into() }
    }

    /// `inner` with this wrapper, if that stands around it in `text`.
    pub fn around(&self, text: &str, inner: &Range<usize>) -> Option<Range<usize>> {
        let stands = text[..inner.start].ends_with(&*self.before) && text[inner.end..].starts_with(&*self.after);
        stands.then(|| inner.start - self.before.len()..inner.end + self.after.len())
    }

    fn inside<'t>(&self, text: &'t str) -> Option<&'t str> {
        text.strip_prefix(&*self.before)?.strip_suffix(&*self.after)
    }
}

impl Substitution {
    pub fn insert(&mut self, Swapped { shown, original, is_string }: Swapped) -> RowNumber {
        let (wrapper, meaning) = self.wrapper_for(shown, original).map_or((NO_WRAPPER, shown), |it| (it as u8, ""));
        self.originals.insert(Row::new(original, meaning, Note { is_string, wrapper }))
    }

    /// Adds no row if this is the original's replacement already.
    pub fn set(&mut self, swapped: Swapped) {
        if self.get(swapped.original).is_none_or(|known| known != swapped.shown) {
            self.insert(swapped);
        }
    }

    /// The number of the wrapper that makes `shown` of `original`, which may be a new one.
    fn wrapper_for(&mut self, shown: &str, original: &str) -> Option<usize> {
        if !(1..=LONGEST_WRAPPED).contains(&original.len()) || shown == original {
            return None;
        }
        self.wrappers.iter().position(|wrapper| wrapper.inside(shown) == Some(original)).or_else(|| {
            // What stands around one of several places would fit no other original.
            let (before, after) = shown.split_once(original).filter(|(_, after)| !after.contains(original))?;
            (self.wrappers.len() < MOST_WRAPPERS).then_some(())?;
            self.wrappers.push(Wrapper::new(before, after).into());
            Some(self.wrappers.len() - 1)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.originals.is_empty()
    }

    /// Each later row will have at least this number.
    pub fn next_number(&self) -> RowNumber {
        self.originals.next_number()
    }

    /// Its latest replacement.
    pub fn get(&self, original: &str) -> Option<Cow<'_, str>> {
        self.originals.get(original).map(|row| self.replacement(row))
    }

    pub fn has(&self, original: &str) -> bool {
        self.originals.get(original).is_some()
    }

    fn replacement<'a>(&'a self, row: Row<'a, Note>) -> Cow<'a, str> {
        match self.wrappers.get(usize::from(row.note.wrapper)) {
            Some(wrapper) => [&wrapper.before, row.word, &wrapper.after].concat().into(),
            None => row.meaning.into(),
        }
    }

    pub fn facts(&self, swap: Swap) -> impl Iterator<Item = Fact> {
        self.originals.starting_at(0).map(move |row| self.fact(row, swap))
    }

    /// Of the rows from this number on, those that no later one has replaced.
    pub fn latest_facts(&self, first: RowNumber, swap: Swap) -> impl Iterator<Item = Fact> {
        let is_latest = |row: &Row<Note>| self.originals.get(row.word) == Some(*row);
        self.originals.starting_at(first).filter(is_latest).map(move |row| self.fact(row, swap))
    }

    fn fact(&self, row: Row<Note>, swap: Swap) -> Fact {
        swapped(&self.replacement(row), row).fact(swap)
    }

    /// A row's wrapper, with its number.
    pub(super) fn wrapper_of(&self, row: RowNumber) -> Option<(u8, &Wrapper)> {
        let number = self.originals.row(row)?.note.wrapper;
        Some((number, self.wrappers.get(usize::from(number))?))
    }

    /// A row that has no wrapper.
    pub(super) fn whole(&self, row: RowNumber) -> Option<Swapped<'_>> {
        self.originals.row(row).map(|row| swapped(row.meaning, row))
    }

    /// The row that puts the wrapper of this number around `original`.
    pub(super) fn wrapped(&self, original: &str, wrapper: u8) -> Option<Row<'_, Note>> {
        self.originals.all(original).find(|row| row.note.wrapper == wrapper)
    }

    /// The row whose wrapper makes `shown`.
    pub(super) fn unwrapped<'a>(&'a self, shown: &'a str) -> Option<Swapped<'a>> {
        let row = (0..).zip(&self.wrappers).find_map(|(number, it)| self.wrapped(it.inside(shown)?, number))?;
        Some(swapped(shown, row))
    }

    /// `text` with its replacements, if it has any original.
    pub fn text(&self, text: &str) -> Option<String> {
        let found = self.find(text, Place::Text);
        (!found.is_empty()).then(|| replaced(text, found, |original| self.get(original)))
    }

    /// Where originals stand in a result.
    pub fn matches<'v>(&'v self, view: &'v ResultView) -> Matches<'v> {
        if self.is_empty() { Matches::none() } else { view.search_all(self) }
    }
}

fn swapped<'a>(shown: &'a str, row: Row<'a, Note>) -> Swapped<'a> {
    Swapped { shown, original: row.word, is_string: row.note.is_string }
}

impl Search for Substitution {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        find_names(&self.originals, text, place, |_| true)
    }

    fn spares(&self, key: &str, text: &str) -> bool {
        is_servers_word(key, text)
    }

    /// JSON spells an original's longest plain stretch as it is, or else has `\u` in it.
    fn clues(&self, spelled: &str) -> Option<Vec<usize>> {
        if self.next_number() > FEW || spelled.len() < WORTH_A_PASS {
            return None;
        }
        let mut clues: Vec<_> = memmem::find_iter(spelled.as_bytes(), r"\u").collect();
        for original in self.originals.starting_at(0).map(|row| row.word).filter(|it| it.len() <= spelled.len()) {
            let stretches = original.split(|letter: char| letter < ' ' || matches!(letter, '"' | '\\' | '/'));
            let longest = stretches.max_by_key(|it| it.len()).filter(|it| it.len() >= SHORTEST_IN_TEXT)?;
            clues.extend(memmem::find_iter(spelled.as_bytes(), longest));
        }
        clues.sort();
        Some(clues)
    }
}

/// `text` with a replacement for each part that was `found`.
pub(super) fn replaced<Text: Into<String>>(
    text: &str,
    found: Vec<Range<usize>>,
    replacement: impl Fn(&str) -> Option<Text>,
) -> String {
    let edit = |range: Range<usize>| Some(Edit::new(range.clone(), replacement(&text[range])?));
    splice(text, 0..text.len(), found.into_iter().filter_map(edit).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&str, &str)]) -> Substitution {
        let mut substitution = Substitution::default();
        for (original, shown) in pairs {
            substitution.insert(Swapped { shown, original, is_string: true });
        }
        substitution
    }

    #[test]
    fn only_a_whole_name_is_replaced() {
        let substitution = of(&[("a.txt", "X"), ("7", "Y")]);
        assert_eq!(
            substitution.text("/d/a.txt, data.txt, my-a.txt, a.txt.bak, 7 of a.txt.").unwrap(),
            "/d/X, data.txt, my-a.txt, a.txt.bak, 7 of X."
        );
        assert_eq!(substitution.text("7").unwrap(), "Y");
    }

    #[test]
    fn clues_miss_no_spelling_at_any_level() {
        let substitution = of(&[("notes/é \"a\"", "X"), ("evil.txt", "Y")]);
        let spellings = [r#"notes\/\u00e9 \"a\""#, r#"\u006eotes/é \"a\""#, r"ev\u0069l.txt", "see evil.txt"];
        for spelled in spellings {
            let mut json = format!(r#"{{"other":"{}","in":["{spelled}"]}}"#, " ".repeat(WORTH_A_PASS));
            for _ in 0..3 {
                let text = crate::wire::json::quote(&json);
                let result = format!(r#"{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{json}}}"#);
                let doc = crate::wire::json::Doc::parse(result).unwrap();
                assert_eq!(substitution.matches(&ResultView::of_mcp(doc.root())).count(), 2, "{json}");
                json = format!("[1,{text}]");
            }
        }
    }

    #[test]
    fn part_of_another_word_does_not_hide_a_name() {
        let substitution = of(&[("evil x", "X"), ("evil x i", "Y"), ("/d/ev", "Z")]);
        assert_eq!(substitution.text("evil x is /d/evil x").unwrap(), "X is /d/X");
    }
}
