//! Turns an error into instructions: what kind it is, and what to do next.

use crate::policy::{ErrorClass, ErrorKind};
use crate::result::{ResultView, Text};
use crate::rewrite::cap::rows;
use crate::rewrite::placement::notice_first;
use crate::wire::json::{Edit, Json};
use crate::wire::mcp;

pub const KEY: &str = "tooltap_error";

/// The error's text, or its `structuredContent` if it has none.
fn text(view: &ResultView) -> String {
    let text = view.texts.iter().map(Text::text).collect::<Vec<_>>().join("\n");
    view.structured.filter(|_| text.is_empty()).map_or(text, |json| json.compact().into_owned())
}

/// What the first class that fits says. Of the error's own words, only a length of time or the name of one of the
/// call's `args` is repeated, since anyone may have written the rest.
pub fn guidance(view: &ResultView, classes: &[ErrorClass], args: Option<Json>) -> Option<String> {
    let text = mcp::is_error(view.root).then(|| text(view))?;
    let class = classes.iter().find(|class| class.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text)))?;
    let group = |name| Some(class.pattern.as_ref()?.captures(&text)?.name(name)?.as_str());
    let kind = match class.kind {
        ErrorKind::Retryable => {
            let seconds = group("after").and_then(|it| {
                it.parse().ok().map(std::time::Duration::from_secs).or_else(|| humantime::parse_duration(it).ok())
            });
            let after = seconds.or(class.after).map(|time| format!(" after {}", humantime::format_duration(time)));
            format!("This error is retryable: make the same call again{}.", after.unwrap_or_default())
        }
        ErrorKind::Fixable => {
            let is_name =
                |name: &&str| name.len() <= 40 && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            let named =
                group("argument").filter(is_name).filter(|name| args.is_some_and(|args| args.get(name).is_some()));
            let what = named
                .or(class.argument.as_deref())
                .map_or("the arguments".into(), |name| format!("the argument {name}"));
            format!("This error is fixable: change {what} and call again.")
        }
        ErrorKind::Terminal => "This error is terminal: the same call will fail again.".into(),
    };
    Some(class.next.as_ref().map_or(kind.clone(), |next| format!("{kind} {next}")))
}

/// Edits that leave the first `keep` of many errors, and a sentence that says so.
pub fn first(view: &ResultView, keep: usize) -> Option<(Vec<Edit>, String)> {
    let edits =
        Some(view).filter(|it| mcp::is_error(it.root)).map(|it| rows::first(it, keep)).filter(|it| !it.is_empty())?;
    let (all, unit) =
        view.structured.filter(|_| view.texts.is_empty()).map_or_else(|| rows::count_blocks(&view.texts), rows::count);
    Some((edits, format!("Only the first {keep} of {all} {unit} follow.")))
}

pub fn say(view: &ResultView, words: &str) -> Vec<Edit> {
    notice_first(view, words, KEY)
}
