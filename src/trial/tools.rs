//! The servers of one run of a trial, and the proxy in front of them.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::commands::{Setting, tail};
use crate::base::random::random_hex;
use crate::runtime::Runtime;
use crate::transport::http::client::McpClient;
use crate::transport::http::{Connections, HostCheck, Router, Upstream};
use crate::transport::source::Source;
use crate::transport::stdio::child::Server;
use crate::transport::stdio::front::Front;
use crate::transport::stdio::processes;

const LISTING_TIME: Duration = Duration::from_secs(60);

/// What serves them ends when this is dropped.
pub struct Tools {
    runtime: Arc<Runtime>,
    servers: Vec<Started>,
    proxy: JoinSet<()>,
}

struct Started {
    /// "the server command", with its name if it has one.
    title: String,
    upstream: Upstream,
    /// With what it has complained of.
    process: Option<(Server, File)>,
}

impl Tools {
    pub async fn start(runtime: &Arc<Runtime>, sources: &[Source], setting: &Setting) -> Result<Self> {
        let mut servers = Vec::new();
        for (name, source) in runtime.all().map(|it| it.session.name.as_deref()).zip(sources) {
            let (upstream, process) = match source {
                Source::Url(upstream) => upstream.reach().await.map(|()| (Upstream::clone(upstream), None))?,
                Source::Command(command) => {
                    let errors = tempfile::tempfile()?;
                    let mut server = setting.start_server(command, errors.try_clone()?.into())?;
                    let path = name.map_or_else(|| format!("/{}", random_hex(16)), |_| processes::PATH.into());
                    let front = Front::start(&mut server.child, false, runtime.runs.limits.clone())?;
                    (front.upstream(&path), Some((server, errors)))
                }
            };
            let title = name.map_or("the server command".into(), |name| format!("the command of the server `{name}`"));
            servers.push(Started { title, upstream, process });
        }
        Ok(Self { runtime: runtime.clone(), servers, proxy: JoinSet::new() })
    }

    /// Starts the proxy. Returns the first server's URL under `prefix`, and the `mcpServers` JSON of all.
    pub async fn serve(&mut self, prefix: &str) -> Result<(String, Value)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, mut config, mut first) = (listener.local_addr()?, Map::new(), None);
        for (name, server) in self.runtime.all().map(|it| it.session.name.as_deref()).zip(&self.servers) {
            let (under, path) =
                (name.map(|name| format!("/{name}")), &server.upstream.url[url::Position::BeforePath..]);
            let url = format!("http://{address}{prefix}{}{path}", under.unwrap_or_default());
            config.insert(name.unwrap_or("tools").into(), json!({"type": "http", "url": url}));
            first.get_or_insert(url);
        }
        let upstreams = self.servers.iter().map(|server| server.upstream.clone()).collect();
        let (hosts, connections) = (HostCheck::new(std::iter::empty(), true), Connections::of(&self.runtime));
        self.proxy.spawn(Router::new(&self.runtime, upstreams, hosts, &connections).serve(listener, None));
        Ok((first.unwrap_or_default(), json!({"mcpServers": config})))
    }

    /// All their tools. A server at a URL may want credentials that only the agent has, and there is then no list.
    pub async fn list(&self) -> Result<Option<Vec<Value>>> {
        let mut all = Vec::new();
        for Started { title, upstream, process } in &self.servers {
            let listing = async { McpClient::connect(upstream.clone(), "tooltap-trial").await?.tools().await };
            let tools =
                tokio::time::timeout(LISTING_TIME, listing).await.context("it did not answer in time").flatten();
            if let (Err(cause), Some((_, errors))) = (&tools, process) {
                bail!("{title} does not list its tools: {cause:#}\n{}", tail(errors.try_clone()?)?);
            }
            all.push(tools.ok());
        }
        Ok(all.into_iter().collect::<Option<Vec<_>>>().map(|lists| lists.concat()))
    }

    /// For a run that has made no call: fails if that may be because a command did.
    pub fn check_alive(&mut self) -> Result<()> {
        for Started { title, process, .. } in &mut self.servers {
            if let Some((server, errors)) = process
                && server.child.try_wait()?.is_some_and(|status| !status.success())
            {
                bail!("{title} ended before any call: {}", tail(errors.try_clone()?)?);
            }
        }
        Ok(())
    }

    pub async fn end(self) {
        for (mut server, _) in self.servers.into_iter().filter_map(|server| server.process) {
            server.end(Duration::ZERO).await;
        }
    }
}
