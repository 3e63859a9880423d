//! The treatments, one a file. Each reads a result and returns edits to it; `engine` decides which run, and when.

pub mod addition;
pub mod alias;
mod base64_images;
pub mod cap;
pub mod condition;
pub mod emptiness;
pub mod encoded;
pub mod facts;
mod frames;
pub mod guidance;
pub mod handles;
pub mod imitation;
pub mod label_limits;
mod names;
mod packed;
pub mod placement;
pub mod poison;
pub mod provenance;
pub mod residue;
pub mod respelled;
pub mod restore;
pub mod rules;
pub mod schema;
pub mod shape;
pub mod shown;
pub mod sources;
pub mod substitution;
pub mod swapped;
#[cfg(test)]
mod testing;
pub mod text_only;
pub mod values;
mod word_index;
pub mod wording;
pub mod write_back;
