//! What the upstream's tool list says of each tool.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::wire::json::{Doc, Json, Kind};
use crate::wire::mcp;

#[derive(Default)]
pub struct Catalog {
    tools: DashMap<String, Tool>,
    /// The list has been seen to its end.
    listed: AtomicBool,
}

struct Tool {
    /// As the upstream spelled it.
    definition: Arc<str>,
    /// The arguments that are mirrored into headers: where each stands, and the header's name.
    mirrored: Vec<(Vec<String>, String)>,
}

impl Catalog {
    pub(super) fn definition(&self, tool: &str) -> Option<Arc<str>> {
        self.tools.get(tool).map(|tool| tool.definition.clone())
    }

    /// Whether some page has been seen.
    pub(super) fn is_listed(&self) -> bool {
        self.listed.load(Relaxed) || !self.tools.is_empty()
    }

    /// Every tool, as one page of a list.
    pub(super) fn page(&self) -> String {
        let tools: Vec<_> = self.tools.iter().map(|tool| tool.definition.clone()).collect();
        format!(r#"{{"tools":[{}]}}"#, tools.join(","))
    }

    pub(super) fn forget(&self) {
        self.listed.store(false, Relaxed);
        self.tools.clear();
    }

    pub fn learn(&self, page: Json) {
        for tool in page.get("tools").into_iter().flat_map(Json::items) {
            let mut known = Tool { definition: tool.raw().into(), mirrored: Vec::new() };
            tool.get("inputSchema").into_iter().for_each(|schema| find_mirrored(schema, &[], &mut known.mirrored));
            self.tools.insert(tool.str_at(&["name"]).unwrap_or_default().into(), known);
        }
        self.listed.fetch_or(page.str_at(&["nextCursor"]).is_none(), Relaxed);
    }

    /// The headers that mirror a request which came without them: a stdio client's, or our own.
    pub fn headers(&self, request: &[u8]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let Ok(doc) = Doc::from_bytes(request) else { return headers };
        let message = doc.root();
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
                let (tool, args) =
                    (params.str_at(&["name"]).and_then(|name| self.tools.get(&*name)), params.get("arguments"));
                for (path, header) in tool.iter().flat_map(|tool| &tool.mirrored) {
                    set(header, args.and_then(|args| path.iter().try_fold(args, |json, key| json.get(key))));
                }
            }
            Some("prompts/get") => set("mcp-name", params.get("name")),
            Some(mcp::READ_RESOURCE) => set("mcp-name", params.get("uri")),
            Some("tasks/get" | "tasks/update" | "tasks/cancel") => set("mcp-name", params.get("taskId")),
            _ => {}
        }
        headers
    }
}

fn find_mirrored(schema: Json, path: &[String], found: &mut Vec<(Vec<String>, String)>) {
    for (name, property) in schema.get("properties").into_iter().flat_map(Json::members) {
        let path = [path, &[name.to_text().into_owned()]].concat();
        found.extend(property.str_at(&["x-mcp-header"]).map(|header| (path.clone(), format!("mcp-param-{header}"))));
        find_mirrored(property, &path, found);
    }
}
