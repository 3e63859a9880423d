//! JSON-RPC envelopes: what kind of message a value is, whose it is, and how to answer it.

use std::borrow::Cow;

use super::json::{Json, Kind, quote};

pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INTERNAL_ERROR: i32 = -32603;
pub const HEADER_MISMATCH: i32 = -32020;

/// What a request and its answer have in common. Servers respell numbers (`1.0` comes back as `1`, a large one
/// rounded), so those are compared by value, and [`Id::raw`] tells apart two that round alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IdKey {
    Text(String),
    Number(u64),
}

#[derive(Clone, Debug)]
pub struct Id {
    pub key: IdKey,
    pub raw: String,
}

impl Id {
    pub fn read(json: Json) -> Option<Self> {
        let key = match json.kind() {
            Kind::String => IdKey::Text(json.to_text().into_owned()),
            Kind::Number => IdKey::Number((json.as_f64()? + 0.0).to_bits()),
            _ => return None,
        };
        Some(Self { key, raw: json.raw().to_owned() })
    }
}

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Result(Json<'a>),
    Error(Json<'a>),
}

pub enum Message<'a> {
    /// A notification has no id.
    Request {
        id: Option<Id>,
        method: Cow<'a, str>,
        params: Option<Json<'a>>,
    },
    Response {
        id: Option<Id>,
        reply: Reply<'a>,
    },
    Other,
}

impl<'a> Message<'a> {
    pub fn read(json: Json<'a>) -> Self {
        let id = json.get("id").and_then(Id::read);
        if let Some(method) = json.str_at(&["method"]) {
            return Self::Request { id, method, params: json.get("params") };
        }
        let error = json.get("error").filter(|error| error.kind() != Kind::Null).map(Reply::Error);
        error
            .or_else(|| json.get("result").map(Reply::Result))
            .map_or(Self::Other, |reply| Self::Response { id, reply })
    }
}

/// The messages of a batch, or the one message.
pub fn messages(root: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    root.items().chain(Some(root).filter(|root| root.is_object()))
}

/// A key that decides what a request does, and that servers could read in different ways: it stands twice, or in
/// another letter case, which Go's decoder accepts.
pub fn ambiguous_key(message: Json) -> Option<&'static str> {
    fn among(object: Json, names: &[&'static str]) -> Option<&'static str> {
        let mut seen = 0;
        object.members().find_map(|(key, _)| {
            let text = key.to_text();
            // Case folding also takes the long s for an s.
            let folded = if text.is_ascii() { Cow::Borrowed(&*text) } else { text.replace('ſ', "s").into() };
            let index = names.iter().position(|name| folded.eq_ignore_ascii_case(name))?;
            let repeated = seen & (1 << index) != 0;
            seen |= 1 << index;
            (repeated || text != names[index]).then_some(names[index])
        })
    }
    among(message, &["method", "params", "id"]).or_else(|| among(message.get("params")?, &["name", "arguments"]))
}

/// The id of a message that is not valid JSON, or of which only the ends are known, so that its call is not left
/// waiting. Writers put the id before or after the large part.
pub fn salvage_id(bytes: &[u8]) -> Option<Id> {
    static ID: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
        let (version, id) = (r#""jsonrpc"\s*:\s*"2\.0""#, r#""id"\s*:\s*(-?[0-9.eE+]+|"[^"\\]*")"#);
        let method = r#""method"\s*:\s*"[^"\\]*""#;
        let pattern =
            format!(r"(?-u)^\s*\{{\s*(?:(?:{version}|{method})\s*,\s*)*{id}|,\s*{id}\s*(?:,\s*{version}\s*)?\}}\s*$");
        regex::bytes::Regex::new(&pattern).expect("the pattern is fixed")
    });
    let found = ID.captures(bytes)?;
    Id::read(super::json::Doc::from_bytes(found.get(1).or(found.get(2))?.as_bytes()).ok()?.root())
}

pub fn error(id: Option<&Id>, code: i32, message: &str) -> String {
    let id = id.map_or("null", |id| &id.raw);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{}}}}}"#, quote(message))
}

pub fn result(id: &Id, spelled: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{spelled}}}"#, id.raw)
}

/// Several answers as one message: a batch, or the only one.
pub fn join(answers: &[String], batch: bool) -> String {
    if batch { format!("[{}]", answers.join(",")) } else { answers.concat() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::Doc;

    #[test]
    fn ids_compare_by_type_and_value() {
        let key = |text: &str| Id::read(Doc::parse(text).unwrap().root()).unwrap().key;
        assert_eq!(key("1"), key("1.0"));
        assert_eq!(key(r#""a""#), key(r#""\u0061""#));
        assert_ne!(key("1"), key(r#""1""#));
    }

    #[test]
    fn keys_that_servers_read_differently_are_found() {
        let found = |text: &str| ambiguous_key(Doc::parse(text).unwrap().root());
        assert_eq!(found(r#"{"method":"ping","\u006dethod":"tools/call"}"#), Some("method"));
        assert_eq!(found(r#"{"method":"tools/call","params":{"name":"read","Name":"write"}}"#), Some("name"));
        assert_eq!(found(r#"{"method":"tools/call","paramſ":{}}"#), Some("params"));
        assert_eq!(found(r#"{"method":"tools/call","params":{"name":"a","arguments":{"name":1,"name":2}}}"#), None);
    }

    #[test]
    fn an_id_is_salvaged_from_either_end_only() {
        let id = |text: &str| salvage_id(text.as_bytes()).map(|id| id.raw);
        assert_eq!(id(r#"{"jsonrpc": "2.0", "id": 7, "result": {"id": 1, "x": NaN}}"#).unwrap(), "7");
        assert_eq!(id(r#"{"result":{"x":NaN,"id":1},"jsonrpc":"2.0","id":"a"}"#).unwrap(), r#""a""#);
        assert_eq!(id(r#"{"result":{"x":NaN,"id":1}}"#), None);
    }
}
