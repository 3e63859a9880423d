//! Two readers: the model gets the shaped result, and the host's own interface the full one, in `_meta`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::result::ResultView;
use crate::wire::json::Edit;
use crate::wire::mcp;

const KEY: &str = "tooltap/full";

/// Keep the result as it was before any rule in `_meta`, for the host's interface. No model sees that.
#[derive(Deserialize, JsonSchema)]
pub struct Written(bool);

impl Compile for Written {
    fn compile(self, _: &mut Checker, _: &At, _: &WrittenRule) -> Option<Action> {
        self.0.then_some(Action::UiCopy)
    }
}

/// Both copies, spelled as a result.
pub fn full(view: &ResultView) -> String {
    let members = ["content", mcp::STRUCTURED]
        .into_iter()
        .filter_map(|key| Some(format!(r#""{key}":{}"#, view.root.get(key)?.raw())));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

pub fn attach(view: &ResultView, full: &str) -> Vec<Edit> {
    vec![match view.root.get("_meta").filter(|meta| meta.is_object()) {
        Some(meta) => meta.set(KEY, full),
        None => view.root.set("_meta", &format!(r#"{{"{KEY}":{full}}}"#)),
    }]
}
