//! The treatments, one a file. Each reads a result and returns edits to it; `engine` decides which run, and when.

pub mod addition;
pub mod alias;
pub mod cap;
pub mod condition;
pub mod describe;
pub mod guidance;
pub mod imitation;
pub mod placement;
pub mod poison;
pub mod provenance;
pub mod replace;
pub mod residue;
pub mod restore;
pub mod schema;
pub mod server_guidance;
pub mod shape;
pub mod strip;
pub mod substitute;
pub mod text_only;
pub mod values;
pub mod wording;
pub mod write_back;

/// Runs a treatment on a spelled result.
#[cfg(test)]
fn treated(result: &str, treat: impl FnOnce(&crate::result::ResultView) -> Vec<crate::wire::json::Edit>) -> String {
    let doc = crate::wire::json::Doc::parse(result).unwrap();
    doc.edited(treat(&crate::result::ResultView::new(doc.root())))
}

/// Runs a treatment on a text in both copies, as SDKs wrap it, and returns what both then say.
#[cfg(test)]
fn shaped(text: &str, treat: impl FnOnce(&crate::result::ResultView) -> Vec<crate::wire::json::Edit>) -> String {
    let result =
        serde_json::json!({"content": [{"type": "text", "text": text}], "structuredContent": {"result": text}});
    let result: serde_json::Value = serde_json::from_str(&treated(&result.to_string(), treat)).unwrap();
    assert_eq!(result["content"][0]["text"], result["structuredContent"]["result"]);
    result["content"][0]["text"].as_str().unwrap().into()
}
