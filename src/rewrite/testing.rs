//! Runs treatments in tests.

use super::{shape, values};
use crate::result::ResultView;
use crate::wire::json::{Doc, Edit};

/// Runs a treatment on a spelled result.
pub fn treated(result: &str, treat: impl FnOnce(&ResultView) -> Vec<Edit>) -> String {
    let doc = Doc::parse(result).unwrap();
    doc.edited(treat(&ResultView::of_mcp(doc.root())))
}

/// Runs a treatment on a text in both copies, as SDKs wrap it, and returns what both then say.
pub fn shaped(text: &str, treat: impl FnOnce(&ResultView) -> Vec<Edit>) -> String {
    let result =
        serde_json::json!({"content": [{"type": "text", "text": text}], "structuredContent": {"result": text}});
    let result: serde_json::Value = serde_json::from_str(&treated(&result.to_string(), treat)).unwrap();
    assert_eq!(result["content"][0]["text"], result["structuredContent"]["result"]);
    result["content"][0]["text"].as_str().unwrap().into()
}

/// The same for a shaping rule, and a call with no arguments.
pub fn shaped_by(shape: &dyn shape::Shape, text: &str) -> String {
    let values = &values::Values::default();
    let call =
        shape::Call { tool: "tool", args: None, quotable_args: None, values, separates: false, quote: &|_, _| None };
    shaped(text, |view| shape.edits(view, &call))
}
