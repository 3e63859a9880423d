//! Gives an empty result words, since a bare `[]` reads like a failure and gets retried.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::result::{ResultView, Text};
use crate::rewrite::cap::ask::within;
use crate::rewrite::cap::rows;
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::{Edit, Json};

const KEY: &str = "tooltap_empty";
const LONGEST_ARGUMENTS: usize = 200;

/// Gives an empty result words.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// How the server says that it found nothing. Default: blank text, or JSON whose lists are all empty.
    pattern: Option<String>,
    /// What to try.
    hint: Option<String>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        Some(shape::action(Empty { pattern: check.pattern_in(at, &self.pattern), hint: self.hint }))
    }
}

struct Empty {
    pattern: Option<Regex>,
    hint: Option<String>,
}

impl Shape for Empty {
    fn traits(&self) -> Traits {
        Traits { loses_data: false, reshapes: false }
    }

    fn edits(&self, view: &ResultView, call: &Call) -> Vec<Edit> {
        if view.is_error() || !is_empty(view, self.pattern.as_ref()) {
            return Vec::new();
        }
        let args = call.quotable_args.filter(|args| !call.separates && args.members().next().is_some());
        let args = args.map(|args| format!(" for {}", within(&args.compact(), LONGEST_ARGUMENTS))).unwrap_or_default();
        let hint = self.hint.as_ref().map(|hint| format!(" {hint}")).unwrap_or_default();
        let words = format!("{} found nothing{args}. That is a valid answer, not a failure.{hint}", call.tool);
        view.notice_first(&words, KEY)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(Vec::new())
    }

    fn key(&self) -> Option<&'static str> {
        Some(KEY)
    }
}

fn has_no_rows(json: Json) -> bool {
    let arrays = rows::outermost(json);
    let blank = |value: Json| value.raw() == "null" || value.as_str().is_some_and(|text| text.trim().is_empty());
    // A record whose list of labels is empty, or a failure with an empty list beside it, did not find nothing.
    let says_more =
        |key: &&str| json.get(key).is_some_and(|value| !blank(value) && !matches!(value.raw(), "false" | "[]"));
    if ["id", "name", "title", "error"].iter().any(says_more) {
        false
    } else if arrays.is_empty() {
        json.kind().is_container() && json.values().all(blank)
    } else {
        arrays.iter().all(|array| array.items().next().is_none())
    }
}

/// Without a `pattern` for the server's own way to say so, a result is empty if it is blank or all its lists are.
pub fn is_empty(view: &ResultView, pattern: Option<&Regex>) -> bool {
    if let Some(pattern) = pattern {
        return view.texts.iter().any(|text| pattern.is_match(text.text()));
    }
    let blank =
        |text: &Text| text.text().trim().is_empty() || (text.roots().next().is_some() && text.roots().all(has_no_rows));
    let only_text = view.blocks().count() == view.texts.len();
    only_text && view.texts.iter().all(blank) && (view.structured.is_none_or(has_no_rows) || !view.mirrors().is_empty())
}
