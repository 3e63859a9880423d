//! The treatments, one a file. Each reads a result and returns edits to it; `engine` decides which run, and when.

pub mod addition;
pub mod alias;
pub mod copies;
pub mod guidance;
pub mod imitation;
pub mod poison;
pub mod provenance;
pub mod residue;
pub mod restore;
pub mod schema;
pub mod server_guidance;
pub mod strip;
pub mod substitute;
pub mod text_only;
pub mod values;

/// Runs a treatment on a spelled result.
#[cfg(test)]
fn treated(result: &str, treat: impl FnOnce(&copies::Copies) -> Vec<crate::wire::json::Edit>) -> String {
    let doc = crate::wire::json::Doc::parse(result).unwrap();
    doc.edited(treat(&copies::Copies::new(doc.root())))
}
