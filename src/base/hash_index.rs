//! Numbers by a hash, in about twelve bytes each. It is a B-tree that only grows, and a copy shares all but the few nodes that change
//! later. Unlike a hash table, it never moves all that it has, so a large one holds up nobody who waits for it.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;

const MOST_IN_LEAF: usize = 128;
const MOST_IN_BRANCH: usize = 32;

/// A hash in the upper half, and a number in the lower.
type Entry = u64;
/// A node, with its least entry. For the first child of a branch that may be wrong, and is not looked at.
type Child = (Entry, HashIndex);

#[derive(Clone)]
pub enum HashIndex {
    Leaf(Vec<Entry>),
    Branch(Arc<Vec<Child>>),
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

fn entry_of(hash: u32, number: u32) -> Entry {
    u64::from(hash) << 32 | u64::from(number)
}

/// Which child has the place of `entry`.
fn child_for(children: &[Child], entry: Entry) -> usize {
    children[1..].partition_point(|(least, _)| *least <= entry)
}

/// Puts an item into a node. If that fills it, returns the upper half.
fn insert_or_split<T>(node: &mut Vec<T>, place: usize, item: T, most: usize) -> Option<Vec<T>> {
    if node.len() == node.capacity() {
        // Nodes of one size reuse each other's memory.
        node.reserve_exact(node.len().max(4).min(most - node.len()));
    }
    node.insert(place, item);
    (node.len() == most).then(|| node.split_off(most / 2))
}

impl HashIndex {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Leaf(entries) if entries.is_empty())
    }

    /// The numbers with this hash, the greatest first.
    pub fn get(&self, hash: u32) -> impl Iterator<Item = u32> + use<'_> {
        let mut bound = Some(entry_of(hash, u32::MAX));
        std::iter::from_fn(move || {
            let entry = self.greatest_up_to(bound?).filter(|entry| *entry >= entry_of(hash, 0))?;
            bound = entry.checked_sub(1);
            Some(entry as u32)
        })
    }

    fn greatest_up_to(&self, bound: Entry) -> Option<Entry> {
        match self {
            Self::Leaf(entries) => entries[..entries.partition_point(|entry| *entry <= bound)].last().copied(),
            Self::Branch(children) => children[child_for(children, bound)].1.greatest_up_to(bound),
        }
    }

    pub fn insert(&mut self, hash: u32, number: u32) {
        if let Some(upper) = self.insert_below(entry_of(hash, number)) {
            *self = Self::Branch(vec![(0, std::mem::take(self)), upper].into());
        }
    }

    /// Returns the upper half of this node, if it had to be split.
    fn insert_below(&mut self, entry: Entry) -> Option<Child> {
        match self {
            Self::Leaf(entries) => {
                let place = entries.binary_search(&entry).err()?;
                insert_or_split(entries, place, entry, MOST_IN_LEAF).map(|upper| (upper[0], Self::Leaf(upper)))
            }
            Self::Branch(children) => {
                let (place, children) = (child_for(children, entry), Arc::make_mut(children));
                let new = children[place].1.insert_below(entry)?;
                insert_or_split(children, place + 1, new, MOST_IN_BRANCH)
                    .map(|upper| (upper[0].0, Self::Branch(upper.into())))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn one_hash_may_have_more_numbers_than_a_leaf_holds() {
        let mut index = HashIndex::default();
        (0..1000).chain(0..1000).for_each(|number| index.insert(7, number));
        index.insert(7 + (1 << 31), 5);
        assert!(index.get(7).eq((0..1000).rev()));
        assert_eq!((Vec::from_iter(index.get(7 + (1 << 31))), index.get(6).count()), (vec![5], 0));
    }

    #[test]
    fn it_and_an_earlier_copy_answer_as_a_sorted_set_does() {
        let (mut random, mut index, mut set) = (fastrand::Rng::with_seed(18), HashIndex::default(), BTreeSet::new());
        let mut copies = Vec::new();
        for count in 1..=150_000 {
            let (hash, number) = (random.u32(..30_000).wrapping_sub(9), random.u32(..40).wrapping_sub(2));
            index.insert(hash, number);
            set.insert((hash, number));
            copies.extend([100, 5000, 150_000].contains(&count).then(|| (index.clone(), set.clone())));
        }
        for ((index, set), hash) in copies.iter().flat_map(|copy| (-10..30_000).map(move |hash| (copy, hash as u32))) {
            assert!(index.get(hash).eq(set.range((hash, 0)..=(hash, u32::MAX)).rev().map(|it| it.1)), "{hash}");
        }
    }
}
