//! Says once what rows or lines repeat. Nothing is lost.

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::HashMap;
use std::ops::Range;

use crate::result::{ByLines, Match, ResultView};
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
    let once = |hit: Match| {
        let (line, count) = (hit.datum.text.split_inclusive('\n').next()?, hit.datum.text.lines().count());
        let end = if hit.datum.text.ends_with('\n') { "\n" } else { "" };
        Some(hit.replace(&format!("{line}[the line above, {} more times]{end}", count - 1)))
            .filter(|it| it.with.len() < it.range.len())
    };
    let mut edits: Vec<_> = view.search(&ByLines(repeated_lines)).filter_map(once).collect();
    // A repeated line may itself hold rows, which then stay as they are.
    let is_in_lines = |edit: &Edit| {
        let before = edits[..edits.partition_point(|lines| lines.range.start <= edit.range.start)].last();
        before.is_some_and(|lines| edit.range.end <= lines.range.end)
    };
    let mut hoisted = view.edit_json(|root| rows_within(root).into_iter().filter_map(hoist).flatten().collect());
    hoisted.retain(|edit| !is_in_lines(edit));
    edits.extend(hoisted);
    edits
}

fn rows_within(root: Json<'_>) -> Vec<Json<'_>> {
    crate::rewrite::cap::rows::outermost(root)
        .into_iter()
        .filter(|rows| rows.items().count() > 1 && rows.items().all(Json::is_object))
        .collect()
}

/// The keys that every row has, each with its values, all as they are spelled.
fn full_columns(array: Json<'_>) -> IndexMap<&str, Vec<&str>> {
    let mut columns: IndexMap<_, _> =
        array.items().take(1).flat_map(Json::members).map(|(key, _)| (key.raw(), Vec::new())).collect();
    for (index, row) in array.items().enumerate() {
        for (key, value) in row.members() {
            if let Some(column) = columns.get_mut(key.raw()) {
                // Of a key that a row repeats, the last value counts.
                column.truncate(index);
                column.push(value.raw());
            }
        }
        columns.retain(|_, column| column.len() > index);
    }
    columns
}

/// The array becomes `{"every_row": {...}, "same_as": {...}, "rows": [...]}`, if that is shorter.
fn hoist(array: Json) -> Option<Vec<Edit>> {
    let (mut common, mut alike, mut columns) = (Vec::new(), Vec::new(), HashMap::new());
    for (key, column) in full_columns(array) {
        if column.iter().all(|value| *value == column[0]) {
            common.push((key, column[0]));
        } else if let first = *columns.entry(column).or_insert(key)
            && first != key
        {
            alike.push((key, first));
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

fn repeated_lines(text: &str) -> Vec<Range<usize>> {
    let (lines, mut at): (Vec<_>, _) = (text.split_inclusive('\n').collect(), 0);
    let runs = lines.chunk_by(|a, b| a.lines().next() == b.lines().next()).filter_map(|run| {
        let start = at;
        at += run.iter().map(|line| line.len()).sum::<usize>();
        (run.len() > 1).then_some(start..at)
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
    fn equal_records_of_json_lines_are_said_once() {
        let rows = format!("[{}]", [r#"{"kind":"document"}"#; 4].join(","));
        for record in [r#"{"level":"debug","text":"polling"}"#, &rows] {
            assert_eq!(shaped(&[record; 20].join("\n"), dedupe), format!("{record}\n[the line above, 19 more times]"));
        }
    }

    #[test]
    fn a_key_that_a_row_repeats_is_weighed_once() {
        let json = r#"[{"kind":"document","kind":"document"},{"kind":"document"},{"kind":"document"}]"#;
        assert_eq!(shaped(json, dedupe), r#"{"every_row":{"kind":"document"},"rows":[{},{},{}]}"#);
    }
}
