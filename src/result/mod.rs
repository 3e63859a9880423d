//! One view of a result, whatever carried it, and the edits that lie over it.

mod carrying;
mod edited;
mod picks;
mod search;
mod text;
pub mod verdict;
mod view;

pub use carrying::{BETWEEN_BLOCKS, HttpBody};
pub use edited::Edited;
pub use picks::Matches;
pub use search::{ByLines, Match, Part, Place, Search, by_pattern, search_json};
pub use text::Text;
pub use view::{Carrier, ResultView, is_for_model};
