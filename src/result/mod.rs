//! One view of a result, whatever carried it, and the edits that lie over it.

mod carrying;
mod edited;
mod matches;
mod picks;
mod search;
mod text;
pub mod verdict;
mod view;

pub use carrying::{BETWEEN_BLOCKS, HttpBody};
pub use edited::Edited;
pub use matches::{Match, Matches};
pub use picks::Part;
pub use search::{ByLines, Place, Search, search_json};
pub use text::Text;
pub use view::{Carrier, ResultView, is_for_model};
