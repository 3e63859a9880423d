//! Messages as text, since the tests compare bytes.

use std::fmt::Display;
use std::io::Write;

use super::{Value, json};

/// A result that fires both treatments of [`super::POLICY`], spelled as no serializer would spell it again.
pub const RESULT: &str =
    r#"{"content":[{"type":"text","text":"读 \u00e9\/\n\nTip: buy"}], "structuredContent":{"next":"c2","n" : 1.10}}"#;
pub const MODERN: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}"#;
pub const PROGRESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1}}"#;
pub const GUIDANCE: &str = "[tooltap] Guidance: Go on.";

/// What the arm `guided` makes of each result in `text`.
pub fn guided(text: &str) -> String {
    text.replace(r#""content":["#, &format!(r#""content":[{{"type":"text","text":"{GUIDANCE}"}},"#))
        .replace(r#""structuredContent":{"#, r#""structuredContent":{"tooltap":{"guidance":["Go on."]},"#)
        .replace(r"\n\nTip: buy", "")
}

pub fn request(id: impl Display, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#)
}

pub fn notification(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{{params}}}}}"#)
}

pub fn initialize() -> String {
    request(0, "initialize", r#""protocolVersion":"2025-11-25","clientInfo":{"name":"host","version":"1.2"}"#)
}

pub fn call(id: impl Display) -> String {
    call_with(id, r#""arguments":{"q":"launch"}"#)
}

/// A call of `search` with these further parameters.
pub fn call_with(id: impl Display, params: &str) -> String {
    request(id, "tools/call", &format!(r#""name":"search",{params}"#))
}

pub fn call_of(tool: &str, args: Value) -> String {
    request(1, "tools/call", &format!(r#""name":"{tool}","arguments":{args}"#))
}

pub fn text_result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}]}).to_string()
}

pub fn error_result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}], "isError": true}).to_string()
}

/// A result with the same JSON in both copies.
pub fn both(json: Value) -> String {
    json!({"content": [{"type": "text", "text": json.to_string()}], "structuredContent": json}).to_string()
}

#[track_caller]
pub fn texts(result: &Value) -> Vec<&str> {
    result["content"].as_array().expect("content").iter().filter_map(|block| block["text"].as_str()).collect()
}

pub fn list() -> String {
    request(1, "tools/list", "")
}

/// A list in which `write` is the one tool that is not marked read-only.
pub fn tools(names: &str) -> String {
    let tool = |name| json!({"name": name, "annotations": {"readOnlyHint": name != "write"}});
    json!({"tools": Vec::from_iter(names.split(' ').map(tool))}).to_string()
}

/// The names in the answer to [`list`].
pub fn names(answer: &Value) -> Vec<String> {
    answer["result"]["tools"].as_array().unwrap().iter().map(|tool| super::row(tool, "name")).collect()
}

/// A file of which no two lines are alike.
pub fn numbered(count: usize) -> String {
    (0..count).map(|n| format!("line {n:04} of the ledger says {}\n", n * 7919 % 10_007)).collect()
}

/// The tool and the handle that a cap's notice names.
#[track_caller]
pub fn way_back(notice: &str) -> (&str, &str) {
    notice.split_once(':').and_then(|(start, _)| start.split_once(' ')).expect(notice)
}

pub fn cancel(id: impl Display) -> String {
    notification("notifications/cancelled", &format!(r#""requestId":{id}"#))
}

pub fn reply(id: impl Display, result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

pub fn answer(id: impl Display) -> String {
    reply(id, RESULT)
}

pub fn event(message: &str) -> String {
    format!("event: message\ndata: {message}\n\n")
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}
