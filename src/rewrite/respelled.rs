//! Finds values as they are, and where a text spells them in another way: in another letter case, percent-encoded, or escaped as in JSON or HTML.

use std::ops::Range;

use super::names::{find_names, may_hold_values};
use crate::base::dictionary::Dictionary;
use crate::base::rows::{Row, RowNumber};
use crate::result::{Place, Search};

const ESCAPES: [(&str, char); 11] = [
    ("\\\"", '"'),
    ("\\\\", '\\'),
    ("\\/", '/'),
    ("\\n", ' '),
    ("\\t", ' '),
    ("&amp;", '&'),
    ("&lt;", '<'),
    ("&gt;", '>'),
    ("&quot;", '"'),
    ("&#39;", '\''),
    ("&#x27;", '\''),
];

#[derive(Clone, Default)]
pub struct Respelled {
    /// Each value has a row, and another for its plain form if no row has that word yet.
    pub forms: Dictionary<Form>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Form {
    /// Whether the value is a string, and not a number or the like.
    pub is_string: bool,
    /// Whether the row's word is the value itself, and not only its plain form.
    pub is_exact: bool,
}

impl Respelled {
    /// Returns the row of the value itself.
    pub fn insert(&mut self, value: &str, meaning: &str, is_string: bool) -> RowNumber {
        let number = self.forms.insert(Row::new(value, meaning, Form { is_string, is_exact: true }));
        let plain = plain(value);
        if plain != value && self.forms.get(&plain).is_none() {
            self.forms.insert(Row::new(&plain, meaning, Form { is_string, is_exact: false }));
        }
        number
    }

    pub fn get_exact(&self, value: &str) -> Option<Row<'_, Form>> {
        self.forms.get(value).filter(|row| row.note.is_exact)
    }

    /// The row for a text that was found, however it is spelled.
    pub fn get(&self, found: &str) -> Option<Row<'_, Form>> {
        self.get_exact(found).or_else(|| self.forms.get(&plain(found)))
    }

    /// Where values stand in `text` just as they are.
    pub fn find_exact(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        find_names(&self.forms, text, place, |row| row.note.is_exact)
    }
}

impl Search for Respelled {
    /// Where values stand in `text`, however they are spelled.
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        if self.forms.is_empty() || !may_hold_values(text, place) {
            return Vec::new();
        }
        let mut ranges = find_names(&self.forms, &plain(text), place, |_| true);
        let (mut letters, mut in_plain, mut in_text) = (letters(text), 0, 0);
        for offset in ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]) {
            while in_plain < *offset
                && let Some((letter, spelled)) = letters.next()
            {
                (in_plain, in_text) = (in_plain + letter.len_utf8(), in_text + spelled);
            }
            *offset = in_text;
        }
        ranges
    }
}

fn plain(text: &str) -> String {
    let is_simple = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'%' | b'\\' | b'&' | b'+');
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    loop {
        let simple = rest.bytes().take_while(is_simple).count();
        plain.push_str(&rest[..simple]);
        let Some((letter, spelled)) = letters(&rest[simple..]).next() else { break };
        plain.push(letter);
        rest = &rest[simple + spelled..];
    }
    plain.make_ascii_lowercase();
    plain
}

/// Each letter in lower case, with the bytes that spell it. `+` and all white space are a space.
fn letters(mut rest: &str) -> impl Iterator<Item = (char, usize)> {
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let decoded = if matches!(first, '%' | '\\' | '&') { escape_at(rest) } else { None };
        let (letter, spelled) = decoded.unwrap_or((first, first.len_utf8()));
        rest = &rest[spelled..];
        let is_space = letter == '+' || letter.is_whitespace();
        Some((if is_space { ' ' } else { letter.to_lowercase().next().unwrap_or(letter) }, spelled))
    })
}

fn escape_at(text: &str) -> Option<(char, usize)> {
    if let Some(digits) = text.strip_prefix("\\u") {
        return Some((char::from_u32(u32::from_str_radix(digits.get(..4)?, 16).ok()?)?, 6));
    }
    let byte = |at: usize| u8::from_str_radix(text.get(3 * at..3 * at + 3)?.strip_prefix('%')?, 16).ok();
    let bytes: Vec<_> = (0..4).map_while(byte).collect();
    let encoded = bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    let named = || ESCAPES.iter().find(|(escape, _)| text.starts_with(escape)).map(|(escape, it)| (*it, escape.len()));
    encoded.map(|letter| (letter, 3 * letter.len_utf8())).or_else(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_each_spelling_and_as_a_whole_name_only() {
        let mut finder = Respelled::default();
        finder.insert("Évil \"x\" & y", "meant", true);
        for spelled in ["éVIL \"X\" & Y", "%C3%89vil%20%22x%22+%26+y", r#"\u00c9vil\n\"x\" &amp; y"#] {
            let text = format!("读 %2F{spelled}? {spelled}s 100%");
            let found: Vec<_> = finder.find(&text, Place::Text).into_iter().map(|range| &text[range]).collect();
            assert_eq!((found, finder.get(spelled).map(|row| row.meaning)), (vec![spelled], Some("meant")));
            assert!(finder.find_exact(&text, Place::Text).is_empty());
        }
    }
}
