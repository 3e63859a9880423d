//! The headers into which a modern request is mirrored over HTTP. They must agree with the body.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::relay::Catalog;
use crate::wire::json::{Json, Kind};
use crate::wire::mcp;

/// What the headers of a request say, kept in case it is ours to answer.
pub struct Mirrors([Option<HeaderValue>; 3]);

static STANDARD: [HeaderName; 3] = [
    HeaderName::from_static(mcp::VERSION_HEADER),
    HeaderName::from_static("mcp-method"),
    HeaderName::from_static("mcp-name"),
];

impl Mirrors {
    pub fn of(headers: &HeaderMap) -> Self {
        Self(STANDARD.each_ref().map(|name| headers.get(name).cloned()))
    }

    /// How they disagree with the parameters of a call, if they do.
    pub fn mismatch(&self, params: Option<Json>) -> Option<String> {
        let body = [params?.str_at(&["_meta", mcp::VERSION_KEY]), Some("tools/call".into()), params?.str_at(&["name"])];
        let decoded = |header: &Option<HeaderValue>| mcp::decode_header(header.as_ref()?.to_str().ok()?);
        let wrong = (0..STANDARD.len()).find(|&index| decoded(&self.0[index]).as_deref() != body[index].as_deref())?;
        Some(format!("Header mismatch: {} is missing, or does not agree with the body", STANDARD[wrong]))
    }
}

/// Does to the mirrored values what was done to the body's.
pub fn restore(headers: &mut HeaderMap, restore: impl Fn(&str) -> Option<String>) {
    for (_, value) in
        headers.iter_mut().filter(|(name, _)| *name == "mcp-name" || name.as_str().starts_with("mcp-param-"))
    {
        let Some(text) = value.to_str().ok().and_then(mcp::decode_header) else { continue };
        if let Some(Ok(restored)) = restore(&text).filter(|it| *it != text).map(|it| mcp::encode_header(&it).try_into())
        {
            *value = restored;
        }
    }
}

/// For a request that came without them: a stdio client's, or our own.
pub fn headers(message: Json, catalog: &Catalog) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut set = |name: &str, value: Option<Json>| {
        let value = value.filter(|value| !matches!(value.kind(), Kind::Null | Kind::Array | Kind::Object));
        let value = value.and_then(|value| HeaderValue::try_from(mcp::encode_header(&value.to_text())).ok());
        headers.extend(HeaderName::try_from(name).ok().zip(value));
    };
    let Some(params) = message.get("params").filter(|params| mcp::is_modern(Some(*params))) else { return headers };
    set(mcp::VERSION_HEADER, params.at(&["_meta", mcp::VERSION_KEY]));
    set("mcp-method", message.get("method"));
    match message.str_at(&["method"]).as_deref() {
        Some("tools/call") => {
            set("mcp-name", params.get("name"));
            let tool = params.str_at(&["name"]).and_then(|name| catalog.get(&name)).unwrap_or_default();
            for (path, header) in &tool.mirrored {
                set(
                    header,
                    params.get("arguments").and_then(|args| path.iter().try_fold(args, |json, key| json.get(key))),
                );
            }
        }
        Some("prompts/get") => set("mcp-name", params.get("name")),
        Some("resources/read") => set("mcp-name", params.get("uri")),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => set("mcp-name", params.get("taskId")),
        _ => {}
    }
    headers
}
