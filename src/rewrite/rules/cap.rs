//! How a cap is written. What it does is in `rewrite/cap/`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Cap, Checker, Compile, LEAST_CAP, WrittenRule};
use crate::wire::json::escape;

/// Bounds each copy of a result. What is cut can be read back with tooltap_read and tooltap_search.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// With the notice: 256 or more.
    bytes: Option<usize>,
    /// Items of a list, or lines of text.
    rows: Option<usize>,
    /// How to narrow the query; it ends the notice.
    hint: Option<String>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        let Self { bytes, rows, hint } = self;
        if bytes.is_none() && rows.is_none() {
            check.lacks(at, "`bytes` or `rows`", "add one such as: bytes = 8192");
        }
        let least = LEAST_CAP + hint.as_ref().map_or(0, |hint| escape(hint).len() + 1);
        if bytes.is_some_and(|bytes| bytes < least) {
            check.error(
                &at.key("bytes"),
                "this cap is too small for its own notice",
                &format!("write {least} or more"),
            );
        }
        Some(Action::Cap(Cap { bytes, rows: check.at_least(&at.key("rows"), rows, 1), hint }))
    }
}
