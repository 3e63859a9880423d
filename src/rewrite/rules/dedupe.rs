//! Says once what rows or lines repeat. Nothing is lost.

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::HashMap;
use std::ops::Range;

use crate::result::{Place, ResultView};
use crate::wire::json::{Edit, Json, Kind};

/// Say once what every row or several lines repeat.
#[derive(Deserialize, JsonSchema)]
pub struct Written(bool);

impl Compile for Written {
    fn compile(self, _: &mut Checker, _: &At, _: &WrittenRule) -> Option<Action> {
        self.0.then(|| shape::action(self))
    }
}

impl Shape for Written {
    fn traits(&self) -> Traits {
        Traits { loses_data: false, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        dedupe(view)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        None
    }
}

fn dedupe(view: &ResultView) -> Vec<Edit> {
    let mut edits = view.edit_json(|root| rows_within(root).into_iter().filter_map(hoist).flatten().collect());
    edits.extend(view.search(&repeated_lines).iter().filter_map(|hit| {
        let (line, count) = (hit.datum.text.split_inclusive('\n').next()?, hit.datum.text.lines().count());
        Some(hit.replace(&format!("{line}[the line above, {} more times]\n", count - 1)))
            .filter(|it| it.with.len() < it.range.len())
    }));
    edits
}

fn rows_within(root: Json<'_>) -> Vec<Json<'_>> {
    crate::rewrite::cap::rows::outermost(root)
        .into_iter()
        .filter(|rows| rows.items().count() > 1 && rows.items().all(Json::is_object))
        .collect()
}

/// The array becomes `{"every_row": {...}, "same_as": {...}, "rows": [...]}`, if that is shorter.
fn hoist(array: Json) -> Option<Vec<Edit>> {
    let rows: Vec<HashMap<_, _>> =
        array.items().map(|row| row.members().map(|(key, value)| (key.raw(), value.raw())).collect()).collect();
    let (mut common, mut alike, mut columns) = (Vec::new(), Vec::new(), HashMap::new());
    let mut seen = std::collections::HashSet::new();
    for (key, _) in array.items().next()?.members().filter(|(key, _)| seen.insert(key.raw())) {
        let Some(column) = rows.iter().map(|row| row.get(key.raw()).copied()).collect::<Option<Vec<_>>>() else {
            continue;
        };
        if column.iter().all(|value| *value == column[0]) {
            common.push((key.raw(), column[0]));
        } else if let first = *columns.entry(column).or_insert(key.raw())
            && first != key.raw()
        {
            alike.push((key.raw(), first));
        }
    }
    let gone: std::collections::HashSet<_> = common.iter().chain(&alike).map(|(key, _)| *key).collect();
    let table = |name: &str, members: &[(&str, &str)]| {
        let members: Vec<_> = members.iter().map(|(key, value)| format!("{key}:{value}")).collect();
        if members.is_empty() { String::new() } else { format!(r#""{name}":{{{}}},"#, members.join(",")) }
    };
    let mut edits: Vec<_> =
        array.items().flat_map(|row| row.remove(|key, _| key.is_some_and(|key| gone.contains(key.raw())))).collect();
    let opening = format!(r#"{{{}{}"rows":"#, table("every_row", &common), table("same_as", &alike));
    let saved: usize = edits.iter().map(|edit| edit.range.len()).sum();
    (array.kind() == Kind::Array && saved > opening.len() + 1).then(|| {
        edits.extend([Edit::insert(array.span().start, opening), Edit::insert(array.span().end, "}")]);
        edits
    })
}

fn repeated_lines(text: &str, place: Place) -> Vec<Range<usize>> {
    let lines: Vec<_> = text.split_inclusive('\n').filter(|_| place == Place::Text).collect();
    let mut at = 0;
    let runs = lines.chunk_by(|a, b| a == b).filter_map(|run| {
        at += run.len() * run[0].len();
        (run.len() > 1).then(|| at - run.len() * run[0].len()..at)
    });
    runs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped;

    #[test]
    fn shared_and_repeated_fields_are_said_once() {
        let row = |id| format!(r#"{{"id":{id},"kind":"document","identifier":{id}}}"#);
        assert_eq!(
            shaped(&format!(r#"{{"hits":[{},{},{}],"n":1.10}}"#, row(1), row(2), row(3)), dedupe),
            r#"{"hits":{"every_row":{"kind":"document"},"same_as":{"identifier":"id"},"rows":[{"id":1},{"id":2},{"id":3}]},"n":1.10}"#
        );
    }

    #[test]
    fn repeated_lines_leave_a_count_where_that_is_shorter() {
        assert_eq!(
            shaped(&format!("a\na\n{}end", "retrying\n".repeat(9)), dedupe),
            "a\na\nretrying\n[the line above, 8 more times]\nend"
        );
    }

    #[test]
    fn a_key_that_a_row_repeats_is_weighed_once() {
        let json = r#"[{"kind":"document","kind":"document"},{"kind":"document"},{"kind":"document"}]"#;
        assert_eq!(shaped(json, dedupe), r#"{"every_row":{"kind":"document"},"rows":[{},{},{}]}"#);
    }
}
