//! The handles of one result, as a JSON object with a list for each value. Wording and placing an addition copies its text several
//! times, so a long object is left out of that: a gap stands for it, and is filled at the end.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::provenance::Cleared;
use crate::base::random::random_hex;
use crate::record::LongText;
use crate::wire::json::{Edit, escape, quote};

/// The gap is `{"NAME"}` with this name. It never leaves the process, so no content can hold it.
static GAP_NAME: LazyLock<String> = LazyLock::new(|| random_hex(32));

/// It lacks the closing brace.
#[derive(Default)]
pub struct Handles(LongText);

impl Handles {
    /// Says whether there was any of these matches of the value `name`.
    pub fn add(&mut self, name: &str, mut matches: impl Iterator<Item = Cleared>) -> bool {
        let Some(first) = matches.next() else { return false };
        self.0.extend([if self.0.is_empty() { "{" } else { "," }, &quote(name), ":[", &first.datum().spelled()]);
        matches.for_each(|value| self.0.extend([",", &value.datum().spelled()]));
        self.0.push("]");
        true
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The object, or else the gap for it.
    pub fn spelled(&self) -> Option<String> {
        (!self.is_empty())
            .then(|| self.0.as_short().map_or_else(|| format!(r#"{{"{}"}}"#, *GAP_NAME), |short| [short, "}"].concat()))
    }

    /// Gives `read` the addition's `text` with its gap filled, and then fills the gaps in the `edits` that place it.
    pub fn fill<T>(&self, text: &str, edits: &mut [Edit], read: impl FnOnce(&str) -> T) -> T {
        if self.0.as_short().is_some() {
            return read(text);
        }
        let mut whole = self.filled(text, String::new());
        let outcome = read(&whole);
        // An allocator keeps what is freed for a while, so the first edit takes over the text's memory.
        edits.iter_mut().for_each(|edit| edit.with = self.filled(&edit.with, std::mem::take(&mut whole)));
        outcome
    }

    fn filled(&self, text: &str, mut buffer: String) -> String {
        let Some((before, after)) = text.split_once(&*GAP_NAME) else { return text.into() };
        // The gap's quotes show how often it was escaped.
        let slashes = after.bytes().take_while(|byte| *byte == b'\\').count();
        let escaped = |part: Cow<str>| (0..(slashes + 1).ilog2()).fold(part.into_owned(), |part, _| escape(&part));
        buffer.clear();
        // Growing would copy it, and room that is never written takes no memory.
        buffer.reserve(2 * self.0.most_bytes());
        buffer += &before[..before.len() - slashes - "{\"".len()];
        buffer.extend(self.0.parts().map(escaped));
        buffer + &after[slashes + "\"".len()..]
    }
}
