//! The headers into which a modern request is mirrored over HTTP. They must agree with the body.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::json::Json;
use super::mcp;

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
