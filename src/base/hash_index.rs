//! Numbers by a hash, in about ten bytes each. It only grows, and a copy shares all but the few leaves that change later. Unlike a
//! hash table, it never moves all that it has, so a large one holds up nobody who waits for it.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;

/// A branch takes so many of a hash's bits.
const BITS: u32 = 4;
const MOST_IN_LEAF: usize = 256;

#[derive(Clone)]
pub enum HashIndex {
    /// Hashes with their numbers, sorted.
    Leaf(Vec<(u32, u32)>),
    Branch(Arc<[HashIndex; 1 << BITS]>),
}

/// The same for the same bytes throughout this process.
pub fn hash_of(bytes: impl AsRef<[u8]>) -> u32 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(bytes.as_ref()) as u32
}

impl Default for HashIndex {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

fn child(hash: u32, bits_taken: u32) -> usize {
    (hash >> bits_taken) as usize % (1 << BITS)
}

impl HashIndex {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Leaf(entries) if entries.is_empty())
    }

    /// The numbers with this hash, the greatest first.
    pub fn get(&self, hash: u32) -> impl Iterator<Item = u32> + use<'_> {
        let (mut node, mut bits_taken) = (self, 0);
        let entries = loop {
            match node {
                Self::Leaf(entries) => break entries,
                Self::Branch(children) => (node, bits_taken) = (&children[child(hash, bits_taken)], bits_taken + BITS),
            }
        };
        let up_to_it = &entries[..entries.partition_point(|entry| entry.0 <= hash)];
        up_to_it.iter().rev().map_while(move |entry| (entry.0 == hash).then_some(entry.1))
    }

    pub fn insert(&mut self, hash: u32, number: u32) {
        self.insert_below(0, (hash, number));
    }

    fn insert_below(&mut self, bits_taken: u32, entry: (u32, u32)) {
        let entries = match self {
            Self::Leaf(entries) => entries,
            Self::Branch(children) => {
                return Arc::make_mut(children)[child(entry.0, bits_taken)].insert_below(bits_taken + BITS, entry);
            }
        };
        let Err(place) = entries.binary_search(&entry) else { return };
        if entries.len() == entries.capacity() {
            // Leaves fill at one pace, so with doubling they would all be half empty at once.
            entries.reserve_exact(4 + entries.len() / 4);
        }
        entries.insert(place, entry);
        if entries.len() > MOST_IN_LEAF && bits_taken < u32::BITS {
            let entries = std::mem::take(entries);
            let share = |index| entries.iter().copied().filter(|it| child(it.0, bits_taken) == index).collect();
            *self = Self::Branch(Arc::new(std::array::from_fn(|index| Self::Leaf(share(index)))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_hash_may_have_more_numbers_than_a_leaf_holds() {
        let mut index = HashIndex::default();
        (0..1000).chain(0..1000).for_each(|number| index.insert(7, number));
        index.insert(7 + (1 << 31), 5);
        assert!(index.get(7).eq((0..1000).rev()));
        assert_eq!((Vec::from_iter(index.get(7 + (1 << 31))), index.get(6).count()), (vec![5], 0));
    }
}
