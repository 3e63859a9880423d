//! One view of a result, whatever carried it, and the edits that lie over it.

mod edited;
pub mod verdict;
mod view;

pub use edited::Edited;
pub use view::{Match, Part, Place, ResultView, Text, by_pattern, search_json};
