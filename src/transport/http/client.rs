//! A small MCP client of our own, for the built-in agent and for a trial's record of the tool list.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::{Value, json};

use super::body;
use super::upstream::Upstream;
use crate::session::Catalog;
use crate::wire::json::Doc;
use crate::wire::mcp;

const MOST_PAGES: usize = 1000;

pub struct McpClient {
    upstream: Upstream,
    headers: HeaderMap,
    /// What each request says of itself, if the server speaks only the modern revision.
    meta: Option<Value>,
    catalog: Catalog,
    requests: u64,
    pub instructions: Option<String>,
}

impl McpClient {
    pub async fn connect(upstream: Upstream, name: &str) -> Result<Self> {
        let headers = [(ACCEPT, "application/json, text/event-stream"), (CONTENT_TYPE, "application/json")];
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
        let mut client =
            Self { upstream, headers, meta: None, catalog: Catalog::default(), requests: 0, instructions: None };
        let info = json!({"name": name, "version": env!("CARGO_PKG_VERSION")});
        let hello = match client
            .request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}))
            .await?
        {
            Ok(hello) => {
                client
                    .headers
                    .insert(mcp::VERSION_HEADER, hello["protocolVersion"].as_str().unwrap_or_default().try_into()?);
                client.post(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
                hello
            }
            Err(cause) => {
                let (about, able) =
                    ("io.modelcontextprotocol/clientInfo", "io.modelcontextprotocol/clientCapabilities");
                client.meta = Some(json!({mcp::VERSION_KEY: "2026-07-28", about: info, able: {}}));
                client.request("server/discover", json!({})).await?.ok().context(cause)?
            }
        };
        client.instructions = hello["instructions"].as_str().map(String::from);
        Ok(client)
    }

    pub async fn tools(&mut self) -> Result<Vec<Value>> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let page = self.request("tools/list", params).await?.map_err(anyhow::Error::msg)?;
            self.catalog.learn(Doc::parse(page.to_string())?.root());
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            let Some(cursor) = page["nextCursor"].as_str() else { break };
            params = json!({"cursor": cursor});
        }
        Ok(tools)
    }

    /// The result, or the message of a JSON-RPC error.
    pub async fn request(&mut self, method: &str, mut params: Value) -> Result<Result<Value, String>> {
        self.requests += 1;
        self.meta.iter().for_each(|meta| params["_meta"] = meta.clone());
        let (head, body) = self
            .post(&json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}))
            .await?
            .into_parts();
        let mut answer = Value::Null;
        if body::is_event_stream(&head.headers) {
            let mut events = std::pin::pin!(body::events(body, Arc::default()));
            while (answer["id"] != self.requests || answer.get("method").is_some())
                && let Some(event) = events.try_next().await?
            {
                answer = serde_json::from_slice(&event.data()).unwrap_or_default();
            }
        } else {
            answer =
                serde_json::from_slice(&body::read(body, "the answer", &Arc::default()).await?).unwrap_or_default();
        }
        let cause = answer["error"]["message"]
            .as_str()
            .map_or_else(|| format!("no answer to {method} (HTTP {})", head.status), String::from);
        Ok(answer.get_mut("result").map(Value::take).ok_or(cause))
    }

    async fn post(&mut self, message: &Value) -> Result<http::Response<body::Body>> {
        let (text, mut headers) = (message.to_string(), self.headers.clone());
        headers.extend(self.catalog.headers(text.as_bytes()));
        let response = self
            .upstream
            .send(Method::POST, &self.upstream.url[url::Position::BeforePath..], headers, body::full(text))
            .await?;
        if let Some(session) = response.headers().get(mcp::SESSION_HEADER) {
            self.headers.insert(mcp::SESSION_HEADER, session.clone());
        }
        Ok(response)
    }
}
