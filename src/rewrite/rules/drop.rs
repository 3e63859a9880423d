//! Drops fields by path.

use schemars::JsonSchema;
use serde::Deserialize;

use super::strip::missed_field;
use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::result::ResultView;
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::Edit;
use crate::wire::path::Path;

/// Drop what these JSONPaths select.
#[derive(Deserialize, JsonSchema)]
pub struct Written(Vec<String>);

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        Some(shape::action(Unwanted(check.paths(at, &self.0)?)))
    }
}

struct Unwanted(Vec<Path>);

impl Shape for Unwanted {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        view.edit_json(|root| Path::remove(&self.0, root))
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(self.0.iter().filter_map(Path::last).map(Loss::Part).collect())
    }

    fn shortfall(&self, original: &ResultView) -> Option<String> {
        missed_field(original, &self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped_by;

    #[test]
    fn fields_go_from_both_copies() {
        let json = r#"{"rows":[{"id":1,"x":{"y":2}},{"x":3}],"next":"c","debug":0}"#;
        let unwanted = Unwanted(["$.rows[*].id", "$.next"].map(|path| path.parse().unwrap()).into());
        assert_eq!(shaped_by(&unwanted, json), r#"{"rows":[{"x":{"y":2}},{"x":3}],"debug":0}"#);
    }
}
