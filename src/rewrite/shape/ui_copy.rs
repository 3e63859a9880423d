//! Two readers: the model gets the shaped result, and the host's own interface the full one, in `_meta`.

use crate::policy::copies::Copies;
use crate::wire::json::Edit;
use crate::wire::mcp;

const KEY: &str = "tooltap/full";

/// Both copies, spelled as a result.
pub fn full(copies: &Copies) -> String {
    let members = ["content", mcp::STRUCTURED]
        .into_iter()
        .filter_map(|key| Some(format!(r#""{key}":{}"#, copies.result.get(key)?.raw())));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

pub fn attach(copies: &Copies, full: &str) -> Vec<Edit> {
    vec![match copies.result.get("_meta").filter(|meta| meta.is_object()) {
        Some(meta) => meta.set(KEY, full),
        None => copies.result.set("_meta", &format!(r#"{{"{KEY}":{full}}}"#)),
    }]
}
