//! Removes data from both copies: a server's footer, a hint field, a cursor.

use std::collections::HashSet;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Checker, Compile, Pick, WrittenRule};
use crate::result::{Matches, ResultView, Text, search_json};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::{Edit, Json, growth};
use crate::wire::mcp;
use crate::wire::path::{Path, Selector};

/// Removes a server's own guidance, or any other data.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// Removes what this JSONPath selects.
    path: Option<String>,
    /// Removes what this regular expression matches, in text and in every string.
    pattern: Option<String>,
    /// Works on the server's `instructions`, in place of results: on all of them, or on what `pattern` matches.
    instructions: Option<bool>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        if self.instructions == Some(true) {
            let pattern = check.part_of_instructions(at, &self.path, &self.pattern);
            return Some(Action::Instructions { pattern, with: None });
        }
        Some(shape::action(Strip(check.part_of_result(at, &self.path, &self.pattern)?)))
    }
}

struct Strip(Pick);

impl Shape for Strip {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: false }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        strip(view, &self.0)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(Loss::of(&self.0).into_iter().collect())
    }

    fn shortfall(&self, original: &ResultView) -> Option<String> {
        let Pick::Path(path) = &self.0 else { return None };
        missed_field(original, std::slice::from_ref(path))
    }
}

pub fn strip(view: &ResultView, pick: &Pick) -> Vec<Edit> {
    match pick {
        Pick::Path(path) => view.edit_json(|root| Path::remove(std::slice::from_ref(path), root)),
        Pick::Pattern(pattern) => strip_matches(view, pattern),
    }
}

/// Model APIs reject an empty text block, so one that is left empty goes too.
fn strip_matches(view: &ResultView, pattern: &Regex) -> Vec<Edit> {
    let remove = |matches: Matches, within| matches.edit_each(within, |hit| Some(hit.remove()));
    let mut edits = view.structured.map(|json| remove(search_json(json, pattern, 1), json)).unwrap_or_default();
    let mut emptied = HashSet::new();
    for text in &view.texts {
        let in_text = remove(text.search(pattern, 1), text.string);
        let removed = growth(&in_text).unsigned_abs();
        emptied.extend((removed > 0 && removed == text.string.inside().len()).then(|| text.string.span()));
        edits.extend(in_text);
    }
    let is_emptied = |block| view.own_text(block).is_some_and(|text| emptied.contains(&text.span()));
    edits.extend(view.content().into_iter().flat_map(|blocks| blocks.remove(|_, block| is_emptied(block))));
    edits
}

pub fn missed_field(view: &ResultView, paths: &[Path]) -> Option<String> {
    Some(format!("missed the field in {}; try a path with `..`", missed_copy(view, paths)?))
}

/// The copy in which the paths find nothing though a field that they name is there, when the copies differ in shape.
fn missed_copy(view: &ResultView, paths: &[Path]) -> Option<&'static str> {
    let names: Vec<_> = paths
        .iter()
        .filter_map(|path| if let Selector::Name(name) = path.last()? { Some(name) } else { None })
        .collect();
    names.first()?;
    let missed = |roots: Vec<Json>| {
        roots.iter().all(|root| paths.iter().all(|path| path.find(*root).next().is_none()))
            && roots
                .iter()
                .flat_map(|root| root.containers())
                .any(|json| names.iter().any(|name| json.get(name).is_some()))
    };
    let text = missed(view.texts.iter().flat_map(Text::roots).collect()).then_some("the text");
    text.or(missed(view.structured.into_iter().collect()).then_some(mcp::STRUCTURED))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::treated;

    fn by_pattern(result: &str) -> String {
        treated(result, |view| strip(view, &Pick::Pattern(Regex::new(r"(\n\n|^)Tip: .*").unwrap())))
    }

    #[test]
    fn a_pattern_is_stripped_alike_from_json_in_text_and_from_structured_content() {
        assert_eq!(
            by_pattern(
                r#"{"content":[{"type":"text","text":"{\"a\":\"\u00e9\\n\\nTip: x\",\"n\":1.10}\n\nTip: y"}],"structuredContent":{"a":"\u00e9\n\nTip: x"}}"#
            ),
            r#"{"content":[{"type":"text","text":"{\"a\":\"\u00e9\",\"n\":1.10}"}],"structuredContent":{"a":"\u00e9"}}"#
        );
    }

    #[test]
    fn a_block_that_was_only_a_footer_goes() {
        assert_eq!(
            by_pattern(r#"{"content":[{"type":"text","text":""},{"type":"text","text":"Tip: y"}]}"#),
            r#"{"content":[{"type":"text","text":""}]}"#
        );
    }

    #[test]
    fn a_path_reaches_text_that_an_sdk_wrapped() {
        let result = |text| {
            format!(r#"{{"content":[{{"type":"text","text":"{text}"}}],"structuredContent":{{"result":"{text}"}}}}"#)
        };
        let pick = Pick::Path("$.hint".parse().unwrap());
        assert_eq!(treated(&result(r#"{\"a\": 1, \"hint\": 2}"#), |view| strip(view, &pick)), result(r#"{\"a\": 1}"#));
    }

    #[test]
    fn a_path_that_fits_one_copy_only_is_noticed() {
        let result =
            r#"{"content":[{"type":"text","text":"[{\"hint\":1}]"}],"structuredContent":{"rows":[{"hint":1}]}}"#;
        let doc = crate::wire::json::Doc::parse(result).unwrap();
        let missed = |path: &str| missed_copy(&ResultView::of_mcp(doc.root()), &[path.parse().unwrap()]);
        assert_eq!((missed("$.rows[*].hint"), missed("$..hint")), (Some("the text"), None));
    }
}
