//! Gives an empty result words, since a bare `[]` reads like a failure and gets retried.

use regex::Regex;

use crate::result::{ResultView, Text};
use crate::rewrite::cap::ask::within;
use crate::rewrite::cap::rows;
use crate::rewrite::placement::notice_first;
use crate::wire::json::{Edit, Json};
use crate::wire::mcp;

pub const KEY: &str = "tooltap_empty";
const LONGEST_ARGUMENTS: usize = 200;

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
    let only_text = view.root.get("content").map_or(0, |content| content.items().count()) == view.texts.len();
    only_text && view.texts.iter().all(blank) && (view.structured.is_none_or(has_no_rows) || !view.mirrors().is_empty())
}

pub fn empty(
    view: &ResultView,
    pattern: Option<&Regex>,
    hint: Option<&str>,
    tool: &str,
    args: Option<Json>,
) -> Vec<Edit> {
    if mcp::is_error(view.root) || !is_empty(view, pattern) {
        return Vec::new();
    }
    let args = args
        .filter(|args| args.members().next().is_some())
        .map(|args| format!(" for {}", within(&args.compact(), LONGEST_ARGUMENTS)));
    let hint = hint.map(|hint| format!(" {hint}")).unwrap_or_default();
    let words =
        format!("{tool} found nothing{}. That is a valid answer, not a failure.{hint}", args.unwrap_or_default());
    notice_first(view, &words, KEY)
}
