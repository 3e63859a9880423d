//! What every part needs of the process: the clock, randomness and limits.

pub mod clock;
pub mod limits;
pub mod random;
