//! A set of small things that only grows. It takes no more memory than they do, and a copy costs next to nothing.

use std::ops::RangeInclusive;
use std::sync::Arc;

/// Each table is sorted, and is less than half as long as the one before it. So there are few, and an item is seldom moved.
#[derive(Clone, Default)]
pub struct SortedSet<T>(Vec<Arc<Vec<T>>>);

impl<T: Copy + Ord> SortedSet<T> {
    /// An item that is added again may be listed again.
    pub fn add(&mut self, mut table: Vec<T>) {
        table.sort_unstable();
        table.dedup();
        while let Some(earlier) = self.0.pop_if(|last| last.len() <= 2 * table.len()) {
            table.extend(earlier.iter());
            // This sort merges two sorted halves in one pass.
            table.sort();
        }
        table.shrink_to_fit();
        self.0.push(table.into());
    }

    pub fn contains(&self, item: T) -> bool {
        self.0.iter().any(|table| table.binary_search(&item).is_ok())
    }

    /// The items in this range, in a few slices.
    pub fn within(&self, range: RangeInclusive<T>) -> impl Iterator<Item = &[T]> {
        self.0.iter().map(move |table| {
            &table[table.partition_point(|it| it < range.start())..table.partition_point(|it| it <= range.end())]
        })
    }
}
