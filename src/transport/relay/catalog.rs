//! What the upstream's tool list says of each tool.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::ledger::{Pending, Purpose};
use super::{Link, Relay};
use crate::base::random::random_hex;
use crate::engine::{Access, Engine, Run};
use crate::wire::json::{Doc, Json, quote};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, Message};

/// Our own listing gives up after this many pages, or this long a wait for one.
const MOST_PAGES: usize = 1000;
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Default)]
pub struct Catalog {
    tools: DashMap<String, Tool>,
    /// The list has been seen to its end, and no listing of ours has failed since.
    listed: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Tool {
    /// As the upstream spelled it.
    pub definition: Arc<str>,
    read_only: bool,
    /// The arguments that are mirrored into headers: where each stands, and the header's name.
    pub mirrored: Vec<(Vec<String>, String)>,
}

impl Catalog {
    pub fn get(&self, tool: &str) -> Option<Tool> {
        self.tools.get(tool).map(|tool| tool.clone())
    }

    pub fn access(&self, tool: &str) -> Access {
        match self.tools.get(tool) {
            Some(tool) if tool.read_only => Access::ReadOnly,
            None if !self.listed.load(Relaxed) => Access::Unlisted,
            _ => Access::Writes,
        }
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
            let read_only = tool.at(&["annotations", "readOnlyHint"]).is_some_and(Json::is_true);
            let mut known = Tool { definition: tool.raw().into(), read_only, mirrored: Vec::new() };
            tool.get("inputSchema").into_iter().for_each(|schema| find_mirrored(schema, &[], &mut known.mirrored));
            self.tools.insert(tool.str_at(&["name"]).unwrap_or_default().into(), known);
        }
        self.listed.fetch_or(page.str_at(&["nextCursor"]).is_none(), Relaxed);
    }
}

fn find_mirrored(schema: Json, path: &[String], found: &mut Vec<(Vec<String>, String)>) {
    for (name, property) in schema.get("properties").into_iter().flat_map(Json::members) {
        let path = [path, &[name.to_text().into_owned()]].concat();
        found.extend(property.str_at(&["x-mcp-header"]).map(|header| (path.clone(), format!("mcp-param-{header}"))));
        find_mirrored(property, &path, found);
    }
}

impl Relay {
    /// Lists the tools ourselves if `bytes` call one that no list has shown, and it matters what the list says: to the
    /// write guard or, if we are to add them, for the `mirrored` headers. `send` takes a request to the upstream, and
    /// passes the answer through [`Relay::outbound`].
    pub async fn learn_tools<F: Future<Output = ()>>(
        &self,
        link: &Link,
        bytes: &[u8],
        mirrored: bool,
        send: impl Fn(Arc<Pending>, String) -> F,
    ) {
        if mirrored || self.editions.current().engine(false).allow_attacks || self.is_mixed() {
            Box::pin(self.list_if_unknown(link, bytes, mirrored, send)).await;
        }
    }

    async fn list_if_unknown<F: Future<Output = ()>>(
        &self,
        link: &Link,
        bytes: &[u8],
        mirrored: bool,
        send: impl Fn(Arc<Pending>, String) -> F,
    ) {
        let Ok(doc) = Doc::from_bytes(bytes) else { return };
        // Another replica may have given the run an attack, which is not known until the call is admitted.
        let foreign = |engine: &Engine| self.is_mixed() && engine.policy.attacks.len() > 1;
        let unlisted = |message| {
            let Message::Request { method, params: Some(params), .. } = Message::read(message) else { return None };
            let tool = params.str_at(&["name"]).filter(|_| method == "tools/call")?;
            if self.catalog.tools.contains_key(&*tool) {
                return None;
            }
            let matters = |engine: &Engine, run: Option<&Run>, _: &_| {
                !engine.is_ours(&tool)
                    && ((mirrored && mcp::is_modern(Some(params))) || engine.guards(run) || foreign(engine))
            };
            self.with_run(self.peek(link, Some(params)).as_deref(), matters).then_some(params)
        };
        let Some(call) = rpc::messages(doc.root()).find_map(unlisted) else { return };
        let modern = mcp::is_modern(Some(call));
        let meta = call.get("_meta").filter(|_| modern);
        let meta = meta.map(|meta| format!(r#""_meta":{}"#, meta.edited(meta.remove_keys(&["progressToken"]))));
        let mut cursor = None;
        for _ in 0..MOST_PAGES {
            let raw = quote(&format!("tooltap-{}", random_hex(16)));
            let Some(id) = Doc::parse(raw.as_str()).ok().and_then(|id| Id::read(id.root())) else { return };
            let params = meta.iter().chain(&cursor).cloned().collect::<Vec<_>>().join(",");
            let request = format!(r#"{{"jsonrpc":"2.0","id":{raw},"method":"tools/list","params":{{{params}}}}}"#);
            let (sender, answer) = tokio::sync::oneshot::channel();
            let pending = Pending::new(link, id, Purpose::Ours(Mutex::new(Some(sender))), modern, None);
            // It stays past our patience, so that a late answer still does not reach the client.
            pending.expire_at(self.deadline(None));
            self.ledger.add(&pending);
            let asked = async {
                send(pending, request.replace(['\r', '\n'], "")).await;
                answer.await
            };
            let Ok(Ok(Ok(answer))) = tokio::time::timeout(PATIENCE, asked).await.map(|it| it.map(Doc::parse)) else {
                break;
            };
            let Some(page) = answer.root().get("result") else { break };
            self.catalog.learn(page);
            let Some(next) = page.str_at(&["nextCursor"]) else { return };
            cursor = Some(format!(r#""cursor":{}"#, quote(&next)));
        }
        self.catalog.listed.store(false, Relaxed);
    }
}
