//! Tells new things from repeated ones without holding any, since a result may have millions that are a few bytes each.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Default)]
pub struct Seen {
    numbers: HashTable<u32>,
    hasher: RandomState,
}

impl Seen {
    /// The caller keeps each new thing, and `kept` gives them by their number, counted from 0.
    pub fn is_new<'k, T: Hash + Eq + ?Sized + 'k>(&mut self, thing: &T, kept: impl Fn(usize) -> &'k T) -> bool {
        let (count, kept) = (self.numbers.len(), |number: &u32| kept(*number as usize));
        let hash = |thing: &T| self.hasher.hash_one(thing);
        self.numbers.entry(hash(thing), |it| kept(it) == thing, |it| hash(kept(it))).or_insert(count as u32);
        self.numbers.len() > count
    }

    pub fn reserve<'k, T: Hash + ?Sized + 'k>(&mut self, more: usize, kept: impl Fn(usize) -> &'k T) {
        self.numbers.reserve(more, |number| self.hasher.hash_one(kept(*number as usize)));
    }
}
