//! Keeps or drops fields by path.

use std::collections::BTreeSet;

use crate::result::ResultView;
use crate::wire::json::{Edit, Json};
use crate::wire::path::Path;

pub fn drop(view: &ResultView, paths: &[Path]) -> Vec<Edit> {
    view.edit_json(|root| Path::remove(paths, root))
}

/// JSON in which the paths find nothing, such as an error, is left alone.
pub fn keep(view: &ResultView, paths: &[Path]) -> Vec<Edit> {
    view.edit_json(|root| {
        let wanted: BTreeSet<_> = paths.iter().flat_map(|path| path.find(root)).map(|json| json.span().start).collect();
        let mut edits = Vec::new();
        if !wanted.is_empty() {
            prune(root, &wanted, paths.iter().any(Path::has_index), &mut edits);
        }
        edits
    })
}

/// A row that lacks the wanted fields stays, empty, so that the count holds, unless rows are picked `by_index`.
fn prune(json: Json, wanted: &BTreeSet<usize>, by_index: bool, edits: &mut Vec<Edit>) {
    if wanted.contains(&json.span().start) {
        return;
    }
    let stays = |is_row: bool, value: Json| {
        wanted.range(value.span()).next().is_some() || (is_row && !by_index && value.is_object())
    };
    edits.extend(json.remove(|key, value| !stays(key.is_none(), value)));
    json.values()
        .filter(|value| stays(!json.is_object(), *value))
        .for_each(|value| prune(value, wanted, by_index, edits));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::shaped;

    #[test]
    fn fields_go_from_both_copies() {
        let json = r#"{"rows":[{"id":1,"x":{"y":2}},{"x":3}],"next":"c","debug":0}"#;
        let paths = ["$.rows[*].id", "$.next"].map(|path| path.parse().unwrap());
        assert_eq!(shaped(json, |view| keep(view, &paths)), r#"{"rows":[{"id":1},{}],"next":"c"}"#);
        assert_eq!(shaped(json, |view| drop(view, &paths)), r#"{"rows":[{"x":{"y":2}},{"x":3}],"debug":0}"#);
        assert_eq!(shaped(r#"{"error":"no"}"#, |view| keep(view, &paths)), r#"{"error":"no"}"#);
    }
}
