//! Keeps fields by path, and drops the rest.

use schemars::JsonSchema;
use serde::Deserialize;

use super::strip::missed_field;
use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::result::ResultView;
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::{Edit, Json};
use crate::wire::path::Path;

/// Keep only what these JSONPaths select.
#[derive(Deserialize, JsonSchema)]
pub struct Written(Vec<String>);

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        Some(shape::action(Keep(check.paths(at, &self.0)?)))
    }
}

struct Keep(Vec<Path>);

impl Shape for Keep {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        keep(view, &self.0)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(Loss::OF_ANY_PART.into_iter().chain([Loss::OF_EARLIER_ITEMS]).collect())
    }

    fn shortfall(&self, original: &ResultView) -> Option<String> {
        missed_field(original, &self.0)
    }
}

/// JSON in which the paths find nothing, such as an error, is left alone.
fn keep(view: &ResultView, paths: &[Path]) -> Vec<Edit> {
    view.edit_json(|root| {
        let wanted = Path::starts(paths, root);
        let mut edits = Vec::new();
        if !wanted.is_empty() {
            prune(root, &wanted, paths.iter().any(Path::has_index), &mut edits);
        }
        edits
    })
}

/// A row that lacks the wanted fields stays, empty, so that the count holds, unless rows are picked `by_index`.
fn prune(json: Json, wanted: &[u32], by_index: bool, edits: &mut Vec<Edit>) {
    let first_from = |at: usize| wanted.get(wanted.partition_point(|it| (*it as usize) < at)).map(|it| *it as usize);
    if first_from(json.span().start) == Some(json.span().start) {
        return;
    }
    let stays = |is_row: bool, value: Json| {
        first_from(value.span().start).is_some_and(|at| at < value.span().end)
            || (is_row && !by_index && value.is_object())
    };
    edits.extend(json.remove(|key, value| !stays(key.is_none(), value)));
    json.values()
        .filter(|value| stays(!json.is_object(), *value))
        .for_each(|value| prune(value, wanted, by_index, edits));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped;

    #[test]
    fn fields_go_from_both_copies() {
        let json = r#"{"rows":[{"id":1,"x":{"y":2}},{"x":3}],"next":"c","debug":0}"#;
        let paths = ["$.rows[*].id", "$.next"].map(|path| path.parse().unwrap());
        assert_eq!(shaped(json, |view| keep(view, &paths)), r#"{"rows":[{"id":1},{}],"next":"c"}"#);
        assert_eq!(shaped(r#"{"error":"no"}"#, |view| keep(view, &paths)), r#"{"error":"no"}"#);
    }
}
