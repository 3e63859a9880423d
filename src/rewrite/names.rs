//! Tells where a text names a value, and where it only happens to have the same letters.

use std::ops::Range;

use crate::base::dictionary::Dictionary;
use crate::base::rows::Row;
use crate::result::Place;

/// A shorter value, such as the id `7`, is too common to be replaced within free text.
pub(super) const SHORTEST_IN_TEXT: usize = 4;
/// A value this long is no part of another word by chance.
const UNMISTAKABLE: usize = 24;
/// The ends of keys under which a server says what sort of thing something is.
const KINDS: &str = "type typename kind class category status state mode role format encoding level visibility object";
/// Servers use these words in their own sentences, so there they are not taken for a value.
const EVERYDAY: &str = "file files folder directory path name type text data list item items line lines page size \
    error found none null true false read write open that this with from such";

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
