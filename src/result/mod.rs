//! One view of a result, whatever carried it, and the edits that lie over it.

mod carrying;
mod edited;
mod search;
pub mod verdict;
mod view;

pub use carrying::{BETWEEN_BLOCKS, HttpBody};
pub use edited::Edited;
pub use search::{Match, Part, Place, Search, Text, by_pattern, search_json};
pub use view::{Carrier, ResultView};
