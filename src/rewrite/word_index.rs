//! Texts by the words in them, so that looking for a phrase reads only the texts that have its rarest word.

use crate::base::hash_index::hash_of;
use crate::base::rows::RowNumber;
use crate::base::sorted_set::SortedSet;

/// A word's hash, and the number of a text that has the word.
type Entry = (u32, RowNumber);

/// A copy costs next to nothing.
#[derive(Clone, Default)]
pub struct WordIndex(SortedSet<Entry>);

fn hashed_words(text: &str) -> impl Iterator<Item = u32> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| !word.is_empty()).map(hash_of)
}

impl WordIndex {
    pub fn add(&mut self, text: &str, number: RowNumber) {
        self.0.add(hashed_words(text).map(|word| (word, number)).collect());
    }

    /// Every text in which the words of `phrase` stand as whole words, and perhaps some others. `None` if it has no words.
    pub fn may_hold(&self, phrase: &str) -> Option<impl Iterator<Item = RowNumber>> {
        let entries_of = |word: u32| self.0.within((word, 0)..=(word, RowNumber::MAX));
        let rarest = hashed_words(phrase).min_by_key(|word| entries_of(*word).map(<[Entry]>::len).sum::<usize>())?;
        Some(entries_of(rarest).flatten().map(|(_, number)| *number))
    }
}
