//! What a treatment changed in a result, as lines removed and added.

use similar::TextDiff;

use super::printable;
use crate::wire::json::{Doc, Json};
use crate::wire::mcp;

const MOST_LINES: usize = 40;
const WIDEST: usize = 240;

/// A result as lines: its text, and then its `structuredContent`. For a tool list, its descriptions.
fn lines(result: &str) -> String {
    let Ok(doc) = Doc::parse(result) else { return result.into() };
    let spread = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok().map(|value| format!("{value:#}"));
    let mut out = String::new();
    for block in ["content", "contents"].into_iter().filter_map(|key| doc.root().get(key)).flat_map(Json::items) {
        let text = mcp::block_text(block).or(block.get("text")).unwrap_or(block).to_text();
        let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
        out += spread(first).map_or_else(|| text.to_string(), |json| format!("{json}\n{rest}")).trim_end_matches('\n');
        out.push('\n');
    }
    for tool in doc.root().get("tools").into_iter().flat_map(Json::items) {
        describe(&tool.str_at(&["name"]).unwrap_or_default(), tool, tool.get("inputSchema"), &mut out);
    }
    if let Some(json) = doc.root().get(mcp::STRUCTURED) {
        out += &format!("structuredContent: {}\n", spread(json.raw()).unwrap_or_else(|| json.raw().into()));
    }
    out
}

/// A line for a tool or a parameter, and one for each parameter within its `schema`.
fn describe(name: &str, holder: Json, schema: Option<Json>, out: &mut String) {
    *out += &format!("{name}: {}\n", holder.str_at(&["description"]).unwrap_or_default());
    for (key, property) in schema.and_then(|schema| schema.get("properties")).into_iter().flat_map(Json::members) {
        describe(&format!("{name}.{}", key.to_text()), property, Some(property), out);
    }
}

pub fn render(before: &str, after: &str) -> String {
    if before == after {
        return "    unchanged\n".into();
    }
    let (before, after) = (lines(before), lines(after));
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    let line = |change: similar::Change<&str>| {
        let line = printable(change.value().trim_end_matches('\n'));
        let more = if line.chars().count() > WIDEST { "…" } else { "" };
        format!("    {} {}{more}\n", change.tag(), line.chars().take(WIDEST).collect::<String>())
    };
    let changes: Vec<_> =
        diff.grouped_ops(1).into_iter().flatten().flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>()).collect();
    // Each run of lines is bounded by itself, so that many removed lines do not hide what took their place.
    let runs = changes.chunk_by(|a, b| a.tag() == b.tag());
    bounded(runs.flat_map(|run| bounded(run.iter().copied().map(line), MOST_LINES / 4)), MOST_LINES).concat()
}

fn bounded(mut lines: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    let mut shown: Vec<_> = lines.by_ref().take(most).collect();
    shown.extend(Some(lines.count()).filter(|rest| *rest > 0).map(|rest| format!("      … and {rest} more lines\n")));
    shown
}
