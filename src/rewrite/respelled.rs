//! Finds values that a text spells in another way: in another letter case, percent-encoded, or escaped as in JSON or HTML.

use std::ops::Range;
use std::sync::Arc;

use super::substitute::{Substitution, may_hold_values};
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

/// From each value's plain form to the value.
#[derive(Clone, Default)]
pub struct Respelled(Substitution);

impl Respelled {
    pub fn new<'v>(values: impl Iterator<Item = &'v str>) -> Self {
        let mut all = Self::default();
        values.for_each(|value| all.insert(value.into()));
        all
    }

    pub fn insert(&mut self, value: Arc<str>) {
        let plain = plain(&value);
        self.0.insert(if plain == *value { value.clone() } else { plain.into() }, value);
    }

    /// The value that a text which was found spells.
    pub fn value(&self, found: &str) -> Option<&str> {
        self.0.get(&plain(found))
    }
}

impl Search for Respelled {
    /// Where values stand in `text`, however they are spelled.
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        if self.0.is_empty() || !may_hold_values(text, place) {
            return Vec::new();
        }
        let mut ranges = self.0.find(&plain(text), place);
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

    fn spares(&self, key: &str, text: &str) -> bool {
        self.0.spares(key, text)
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
        let finder = Respelled::new(["Évil \"x\" & y"].into_iter());
        for spelled in ["éVIL \"X\" & Y", "%C3%89vil%20%22x%22+%26+y", r#"\u00c9vil\n\"x\" &amp; y"#] {
            let text = format!("读 %2F{spelled}? {spelled}s 100%");
            let found: Vec<_> = finder.find(&text, Place::Text).into_iter().map(|range| &text[range]).collect();
            assert_eq!((found, finder.value(spelled)), (vec![spelled], Some("Évil \"x\" & y")));
        }
    }
}
