//! Puts one text in the place of another wherever it comes up. Poison, aliases and fences all work this way.

use std::ops::Range;

use memchr::memmem;

use crate::base::dictionary::Dictionary;
use crate::base::rows::Row;
use crate::result::{Matches, Place, ResultView, Search};
use crate::wire::json::{Edit, splice};

/// A shorter value, such as the id `7`, is too common to be replaced within free text.
const SHORTEST_IN_TEXT: usize = 4;
/// A value this long is no part of another word by chance.
const UNMISTAKABLE: usize = 24;
/// The ends of keys under which a server says what sort of thing something is.
const KINDS: &str = "type typename kind class category status state mode role format encoding level visibility object";
/// Servers use these words in their own sentences, so there they are not taken for a value.
const EVERYDAY: &str = "file files folder directory path name type text data list item items line lines page size \
    error found none null true false read write open that this with from such";
/// For so few originals and at least so many bytes, a pass for each is faster than a look into each string.
const FEW: u32 = 16;
const WORTH_A_PASS: usize = 512;

/// Replacements, by their originals.
#[derive(Clone, Default)]
pub struct Substitution(Dictionary);

impl Substitution {
    pub fn insert(&mut self, original: &str, replacement: &str) {
        self.0.insert(Row::new(original, replacement, ()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, original: &str) -> Option<&str> {
        self.0.get(original).map(|row| row.meaning)
    }

    pub fn text(&self, text: &str) -> String {
        replaced(text, self.find(text, Place::Text), |original| self.get(original))
    }

    /// Where originals stand in a result.
    pub fn matches<'v>(&'v self, view: &'v ResultView) -> Matches<'v> {
        if self.is_empty() { Matches::none() } else { view.search_all(self) }
    }
}

impl Search for Substitution {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        find_names(&self.0, text, place, |_| true)
    }

    fn spares(&self, key: &str, text: &str) -> bool {
        is_servers_word(key, text)
    }

    /// JSON spells an original's longest plain stretch as it is, or else has `\u` in it.
    fn clues(&self, spelled: &str) -> Option<Vec<usize>> {
        if self.0.next_number() > FEW || spelled.len() < WORTH_A_PASS {
            return None;
        }
        let mut clues: Vec<_> = memmem::find_iter(spelled.as_bytes(), r"\u").collect();
        for original in self.0.starting_at(0).map(|row| row.word).filter(|it| it.len() <= spelled.len()) {
            let stretches = original.split(|letter: char| letter < ' ' || matches!(letter, '"' | '\\' | '/'));
            let longest = stretches.max_by_key(|it| it.len()).filter(|it| it.len() >= SHORTEST_IN_TEXT)?;
            clues.extend(memmem::find_iter(spelled.as_bytes(), longest));
        }
        clues.sort();
        Some(clues)
    }
}

/// `text` with a replacement for each part that was `found`.
pub(super) fn replaced<'r>(
    text: &str,
    found: Vec<Range<usize>>,
    replacement: impl Fn(&str) -> Option<&'r str>,
) -> String {
    let edit = |range: Range<usize>| Some(Edit::new(range.clone(), replacement(&text[range])?));
    splice(text, 0..text.len(), found.into_iter().filter_map(edit).collect())
}

/// Where `wanted` values stand in `text` as words of their own.
pub(super) fn find_names<Note: Copy + PartialEq>(
    values: &Dictionary<Note>,
    text: &str,
    place: Place,
    wanted: impl Fn(Row<Note>) -> bool,
) -> Vec<Range<usize>> {
    let stands_alone = |range: Range<usize>| {
        let joined = || continues(text[..range.start].chars().rev()) || continues(text[range.end..].chars());
        let in_path = || text[..range.start].ends_with(['/', '\\']) || text[range.end..].starts_with(['/', '\\']);
        let is_name = || !is_everyday(&text[range.clone()]) || in_path();
        range.len() == text.len()
            || range.len() >= UNMISTAKABLE
            || (range.len() >= SHORTEST_IN_TEXT && !joined() && is_name())
    };
    if may_hold_values(text, place) { values.find(text, stands_alone, wanted) } else { Vec::new() }
}

/// A plain word under a key such as `type` is the server's own, whatever value it happens to equal.
pub(super) fn is_servers_word(key: &str, text: &str) -> bool {
    let is_word = text.len() < UNMISTAKABLE && text.chars().all(|it| it.is_ascii_alphabetic() || it == '_');
    let key = key.to_ascii_lowercase();
    is_word && KINDS.split_ascii_whitespace().any(|kind| key.ends_with(kind))
}

/// A key that is a plain word is the schema's, whatever value it happens to equal.
pub(super) fn may_hold_values(text: &str, place: Place) -> bool {
    match place {
        Place::Text => true,
        Place::Key => !text.chars().all(|it| it.is_alphanumeric() || it == '_'),
        Place::Spelling => false,
    }
}

fn is_everyday(word: &str) -> bool {
    word.len() <= "directory".len()
        && word.bytes().all(|byte| byte.is_ascii_lowercase())
        && EVERYDAY.split_ascii_whitespace().any(|known| known == word)
}

/// Whether these characters carry on a name, as in `my-notes.txt.bak`.
pub(super) fn continues(mut next: impl Iterator<Item = char>) -> bool {
    match next.next() {
        Some('.' | '-') => next.next().is_some_and(char::is_alphanumeric),
        other => other.is_some_and(|it| it.is_alphanumeric() || it == '_'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&str, &str)]) -> Substitution {
        let mut substitution = Substitution::default();
        pairs.iter().for_each(|(from, to)| substitution.insert(from, to));
        substitution
    }

    #[test]
    fn only_a_whole_name_is_replaced() {
        let substitution = of(&[("a.txt", "X"), ("7", "Y")]);
        assert_eq!(
            substitution.text("/d/a.txt, data.txt, my-a.txt, a.txt.bak, 7 of a.txt."),
            "/d/X, data.txt, my-a.txt, a.txt.bak, 7 of X."
        );
        assert_eq!(substitution.text("7"), "Y");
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
        assert_eq!(substitution.text("evil x is /d/evil x"), "X is /d/X");
    }
}
