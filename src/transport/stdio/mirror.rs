//! The headers into which a modern request is mirrored over HTTP. A stdio client sends none, so the bridge adds them.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::transport::relay::Catalog;
use crate::wire::json::{Json, Kind};
use crate::wire::mcp;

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
