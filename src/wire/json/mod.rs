//! JSON read in place. A [`Json`] is a span of the text that it came from, and a change is an [`Edit`] to that text.

mod blocks;
mod edit;
mod node;
mod patch;
mod string;
mod tape;
mod value;

pub use edit::{Edit, growth, in_order, splice, splice_in_order, splice_shared, spliced_parts};
pub use string::{escape, quote};
pub use tape::{Kind, MAX_DEPTH, MOST_ADDED, ParseError, Tape};
pub use value::{Doc, Json};

#[cfg(test)]
mod tests;
