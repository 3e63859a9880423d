//! Shaping: changes that cost no information, or less than a cap does. Each returns no edits if it does not fit.

pub mod dedupe;
pub mod empty;
pub mod errors;
pub mod fields;
pub mod images;
pub mod lines;
pub mod render;
pub mod summary;
pub mod ui_copy;
