//! What every part needs of the process: the clock, randomness, limits, a place for large work, and collections that suit large results.

pub mod clock;
pub mod dictionary;
mod fingerprints;
pub mod hash_index;
pub mod large;
pub mod limits;
pub mod random;
pub mod rows;
pub mod sorted_set;
pub mod table;
