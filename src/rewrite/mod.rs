//! The treatments, one a file. Each reads a result and returns edits to it; `engine` decides which run, and when.

pub mod addition;
pub mod copies;
pub mod guidance;
pub mod provenance;
pub mod schema;
pub mod strip;
pub mod text_only;
pub mod values;

/// Runs a treatment on a spelled result.
#[cfg(test)]
fn treated(result: &str, treat: impl FnOnce(&copies::Copies) -> Vec<crate::wire::json::Edit>) -> String {
    let doc = crate::wire::json::Doc::parse(result).unwrap();
    doc.edited(treat(&copies::Copies::new(doc.root())))
}
