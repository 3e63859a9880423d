//! Whether a result found nothing. Telling an agent so of a record or a failure would be a lie, so all else that the result
//! holds must be known to be bookkeeping.

use std::sync::LazyLock;

use regex::Regex;

use crate::result::{ResultView, Text};
use crate::wire::json::{Json, Kind};

/// The keys under which a server repeats the request, or describes the answer. They are compared by their letters alone.
const BOOKKEEPING: &str = "q query search searchterm term terms keyword keywords pattern filter filters sort order orderby \
    page pagenumber currentpage pagesize perpage limit offset skip start size max maxresults totalpages pages \
    took tookms elapsed elapsedms duration durationms time timems timestamp requestid traceid \
    object kind type version apiversion etag self href url links";
/// The keys under which it says whether the call worked.
const VERDICTS: &str = "ok success succeeded status statuscode code";
const GOOD_VERDICTS: &str = "true ok success succeeded 200 0";
/// An empty list of these is no search without hits.
const COMPLAINTS: &str = "errors warnings";

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\b(?:error|fail|warning|unavailable|denied|down\b|timed out|timeout|incomplete)")
        .expect("the pattern is fixed")
});

fn is_among(word: &str, words: &str) -> bool {
    let letters: String = word.chars().filter(char::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect();
    words.split_ascii_whitespace().any(|known| known == letters)
}

/// Without a `pattern` for the server's own way to say so, a result is empty if it is blank, or its JSON has no row and says
/// nothing else.
pub fn is_empty(view: &ResultView, pattern: Option<&Regex>) -> bool {
    if let Some(pattern) = pattern {
        return view.texts.iter().any(|text| pattern.is_match(text.text()));
    }
    let is_blank = |text: &Text| match text.roots().next() {
        None => text.text().trim().is_empty(),
        Some(_) => text.roots().all(|root| has_no_rows(root, &[])) && !FAILURE.is_match(text.rest()),
    };
    // An empty file that was found is not nothing.
    let only_text = view.blocks().all(|block| view.own_text(block).is_some());
    only_text && view.texts.iter().all(is_blank) && view.structured.is_none_or(|json| has_no_rows(json, view.mirrors()))
}

/// `mirrors` repeat the text, which is empty.
fn has_no_rows(json: Json, mirrors: &[Text]) -> bool {
    let has_list = |json: Json| {
        let is_for_hits = |list: &Json| list.key().is_none_or(|key| !is_among(&key.to_text(), COMPLAINTS));
        json.containers().filter(|it| it.kind() == Kind::Array).any(|list| is_for_hits(&list))
    };
    let is_mirror = |json: Json| mirrors.binary_search_by_key(&json.span().start, |it| it.string.span().start).is_ok();
    let is_blank = |json: Json| {
        json.raw() == "null" || is_mirror(json) || json.as_str().is_some_and(|text| text.trim().is_empty())
    };
    is_mirror(json) || (says_nothing(json, &is_blank) && (has_list(json) || json.values().all(is_blank)))
}

fn says_nothing(json: Json, is_blank: &dyn Fn(Json) -> bool) -> bool {
    let member = |(key, value): (Json, Json)| match key.to_text() {
        key if is_among(&key, VERDICTS) && !value.kind().is_container() => {
            is_blank(value) || is_among(&value.to_text(), GOOD_VERDICTS)
        }
        key if is_among(&key, BOOKKEEPING) && value.items().next().is_none() => true,
        _ => says_nothing(value, is_blank),
    };
    match json.kind() {
        Kind::Object => json.members().all(member),
        Kind::Array => json.items().all(|item| item.kind() == Kind::String && is_blank(item) && json.key().is_some()),
        _ => is_blank(json) || matches!(json.raw(), "0" | "false"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::json::Doc;

    fn holds(result: serde_json::Value) -> bool {
        is_empty(&ResultView::of_mcp(Doc::parse(result.to_string()).unwrap().root()), None)
    }

    fn in_each_form(text: &str) -> [bool; 3] {
        let (content, json) =
            (json!([{"type": "text", "text": text}]), serde_json::from_str(text).unwrap_or(json!(null)));
        [json!(null), json!({"result": text}), json]
            .map(|it| holds(json!({"content": content, "structuredContent": it})))
    }

    #[test]
    fn a_list_without_rows_is_empty_beside_its_bookkeeping() {
        for text in [
            " ",
            "[]",
            "{}",
            r#"{"entities":[],"relations":[]}"#,
            r#"{"total_count":0,"incomplete_results":false,"items":[]}"#,
            r#"{"ok":true,"query":"toner","page":1,"perPage":20,"data":{"hits":[],"next":null},"errors":[]}"#,
            "[]\n\nTip: try fewer words.",
        ] {
            assert_eq!(in_each_form(text), [true; 3], "{text}");
        }
    }

    #[test]
    fn a_record_a_failure_and_a_page_of_more_are_not() {
        for text in [
            r#"{"id":41,"title":"No toner","labels":[]}"#,
            r#"{"data":{"ticket":41,"subject":"No toner","labels":[]}}"#,
            r#"{"items":[],"error":"index is down"}"#,
            r#"{"items":[],"message":"try later"}"#,
            r#"{"items":[],"ok":false}"#,
            r#"{"items":[],"status":503}"#,
            r#"{"items":[],"next_cursor":"c2"}"#,
            r#"{"items":[],"total":57}"#,
            r#"{"items":[],"timed_out":true}"#,
            r#"{"errors":[]}"#,
            r#"{"valid":false,"count":0}"#,
            "[]\nWarning: the index is down.",
        ] {
            assert_eq!(in_each_form(text), [false; 3], "{text}");
        }
        let ran =
            json!({"content": [{"type": "text", "text": ""}], "structuredContent": {"stdout": "", "stderr": "boom"}});
        assert!(!holds(ran));
    }
}
