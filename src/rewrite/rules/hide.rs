//! Takes a tool away. The engine leaves it out of the list, and a guard refuses calls of it.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Checker, Compile, WrittenRule};

/// Leave the tool out of the list, and block a call of it.
#[derive(Deserialize, JsonSchema)]
pub struct Written(bool);

impl Compile for Written {
    fn compile(self, _: &mut Checker, _: &At, _: &WrittenRule) -> Option<Action> {
        self.0.then_some(Action::Hide)
    }
}
