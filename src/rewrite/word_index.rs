//! Texts by the words in them, so that looking for a phrase reads only the texts that have its rarest word.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use rpds::VectorSync;

use crate::base::sorted_set::SortedSet;

/// A word's hash, and the number of a text that has the word.
type Entry = (u32, u32);

/// A copy costs next to nothing.
#[derive(Clone, Default)]
pub struct WordIndex {
    texts: VectorSync<Arc<str>>,
    entries: SortedSet<Entry>,
}

fn hashed_words(text: &str) -> impl Iterator<Item = u32> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| !word.is_empty()).map(|word| HASHER.hash_one(word) as u32)
}

impl WordIndex {
    pub fn add(&mut self, text: Arc<str>) {
        self.entries.add(hashed_words(&text).map(|word| (word, self.texts.len() as u32)).collect());
        self.texts.push_back_mut(text);
    }

    /// Every text in which the words of `phrase` stand as whole words, and perhaps some others.
    pub fn may_hold(&self, phrase: &str) -> Box<dyn Iterator<Item = &Arc<str>> + '_> {
        let entries_of = |word: u32| self.entries.within((word, 0)..=(word, u32::MAX));
        match hashed_words(phrase).min_by_key(|word| entries_of(*word).map(<[Entry]>::len).sum::<usize>()) {
            Some(rarest) => Box::new(entries_of(rarest).flatten().map(|(_, text)| &self.texts[*text as usize])),
            None => Box::new(self.texts.iter()),
        }
    }
}
