//! Statistics. Every interval is one of a [`Sum`] of cells' means, taken at some critical value, so that corrections for
//! clusters, for many comparisons and for repeated looks combine by changing that one number.

mod critical;
mod spread;
mod sum;
pub mod weights;

pub use critical::*;
pub use spread::Spread;
pub use sum::{Sample, Sum};

#[cfg(test)]
mod tests;
