//! Renders JSON as text that says the same in fewer tokens: rows as a table, a nested tree as indented lines.

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use schemars::JsonSchema;
use serde::Deserialize;
use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexSet;

use crate::result::{ResultView, Text};
use crate::wire::json::{Doc, Edit, Json, Kind, quote};

/// JSON as text.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    /// Rows as a table.
    Table,
    /// Nested objects as indented lines.
    Tree,
}

impl Compile for Written {
    fn compile(self, _: &mut Checker, _: &At, _: &WrittenRule) -> Option<Action> {
        Some(shape::action(self))
    }
}

impl Shape for Written {
    fn traits(&self) -> Traits {
        Traits { loses_data: false, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        render(view, *self)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        None
    }
}

/// `structuredContent` becomes `{"result": "..."}`, or hosts that show it would see no change.
fn render(view: &ResultView, style: Written) -> Vec<Edit> {
    let rendered = |json: Json| {
        let text = if style == Written::Table { table(json) } else { tree(json) };
        text.filter(|text| text.len() < json.raw().len())
    };
    let in_text = |text: &Text| text.edit_json(|root| rendered(root).map(|it| root.replace(it)).into_iter().collect());
    let mirrored: Vec<_> = view.mirrors().iter().flat_map(in_text).collect();
    let structured = view.structured.filter(|_| mirrored.is_empty());
    let structured =
        structured.and_then(|json| Some(json.replace(format!(r#"{{"result":{}}}"#, quote(&rendered(json)?)))));
    view.texts.iter().flat_map(in_text).chain(mirrored).chain(structured).collect()
}

/// A string goes without quotes only where it cannot be taken for anything else, such as a number or another row.
fn cell<'a>(json: Json<'a>, separators: &[char]) -> Cow<'a, str> {
    let plain = |text: &Cow<str>| {
        !text.is_empty()
            && text.trim() == text
            && !text.starts_with(['"', '[', '{'])
            && !text.contains(|it: char| it.is_control() || separators.contains(&it))
            && Doc::parse(&**text).is_err()
    };
    json.as_str().filter(plain).unwrap_or_else(|| json.compact())
}

fn is_rows(json: Json) -> bool {
    json.items().next().is_some() && json.items().all(Json::is_object)
}

fn table(json: Json) -> Option<String> {
    if json.is_object() {
        json.values().find(|value| is_rows(*value))?;
        let member = |(key, value)| match table(value).filter(|_| is_rows(value)) {
            Some(rows) => format!("{}:\n{rows}", cell(key, &[':'])),
            None => format!("{}: {}", cell(key, &[':']), cell(value, &[])),
        };
        return Some(json.members().map(member).collect::<Vec<_>>().join("\n"));
    }
    let columns: IndexSet<_> = json.items().flat_map(Json::members).map(|(key, _)| cell(key, &['|'])).collect();
    // Rows that share few fields would be mostly separators.
    if !is_rows(json) || columns.len().saturating_mul(json.items().count()) > json.raw().len() {
        return None;
    }
    let rows = json.items().map(|row| {
        let mut cells: HashMap<_, _> =
            row.members().map(|(key, value)| (cell(key, &['|']), cell(value, &['|']))).collect();
        columns.iter().map(|column| cells.remove(column).unwrap_or_default()).collect::<Vec<_>>().join("|")
    });
    Some([columns.iter().cloned().collect::<Vec<_>>().join("|")].into_iter().chain(rows).collect::<Vec<_>>().join("\n"))
}

fn tree(json: Json) -> Option<String> {
    let mut lines = Lines { text: String::new(), budget: json.raw().len() };
    node(json, 0, &mut lines)?;
    lines.text.pop();
    (json.containers().filter(|it| it.is_object()).count() > 1).then_some(lines.text)
}

/// Indentation can make a deep tree hundreds of times as long as its JSON, so rendering stops when it is no gain.
struct Lines {
    text: String,
    budget: usize,
}

impl Lines {
    fn push(&mut self, depth: usize, line: &str) -> Option<()> {
        self.text.extend(std::iter::repeat_n("  ", depth).chain([line, "\n"]));
        (self.text.len() <= self.budget).then_some(())
    }
}

/// An object is one line, its `name` and then its other plain fields, with what it holds indented below.
fn node(json: Json, depth: usize, lines: &mut Lines) -> Option<()> {
    match json.kind() {
        Kind::Array if !is_rows(json) => lines.push(depth, &json.compact()),
        Kind::Array => json.items().try_for_each(|item| node(item, depth, lines)),
        _ => {
            let nests = |value: &Json| is_rows(*value) || value.members().next().is_some();
            let (nested, plain): (Vec<_>, Vec<_>) = json.members().partition(|(_, value)| nests(value));
            let plain = plain.into_iter().filter(|(key, value)| !(key.is("children") && value.raw() == "[]"));
            let field = |(key, value): (Json, Json)| match key.is("name") {
                true => cell(value, &['=', ':']).into_owned(),
                false => format!("{}={}", cell(key, &['=', ' ']), cell(value, &['=', ' '])),
            };
            let line = plain.map(field).collect::<Vec<_>>().join(" ");
            let has_line = depth > 0 || !line.is_empty();
            if has_line {
                lines.push(depth, if line.is_empty() { "-" } else { &line })?;
            }
            let depth = depth + usize::from(has_line);
            for (key, value) in nested {
                let labelled = !key.is("children");
                if labelled {
                    lines.push(depth, &format!("{}:", cell(key, &[':'])))?;
                }
                node(value, depth + usize::from(labelled), lines)?;
            }
            Some(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped;

    #[test]
    fn a_cell_cannot_forge_a_row_or_a_number() {
        let json =
            r#"{"total":1.10,"rows":[{"id":1,"name":"a b"},{"name":"x|y\nz","tags":["t"]},{"id":"2","name":""}]}"#;
        assert_eq!(
            shaped(json, |it| render(it, Written::Table)),
            "total: 1.10\nrows:\nid|name|tags\n1|a b|\n|\"x|y\\nz\"|[\"t\"]\n\"2\"|\"\"|"
        );
    }

    #[test]
    fn a_tree_is_indented() {
        let json = r#"[{"name":"src","type":"directory","children":[{"name":"a.rs","type":"file"}]},{"name":"b","type":"file"}]"#;
        assert_eq!(shaped(json, |it| render(it, Written::Tree)), "src type=directory\n  a.rs type=file\nb type=file");
    }

    #[test]
    fn a_tree_that_outgrows_its_json_is_given_up() {
        let json = format!("{}[{}{{}}]{}", r#"{"a":"#.repeat(50), "{},".repeat(50), "}".repeat(50));
        assert_eq!(tree(Doc::parse(json).unwrap().root()), None);
    }
}
