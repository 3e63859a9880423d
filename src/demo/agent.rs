//! A scripted agent. It pages through a search with any cursor that it is shown, and reads the document it wants.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::{Value, json};

/// What the agent was given at the start of its run.
pub struct Seen {
    pub instructions: String,
    pub first_result: String,
}

struct Connection {
    to: ChildStdin,
    from: BufReader<ChildStdout>,
    requests: u64,
}

impl Connection {
    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.requests += 1;
        writeln!(self.to, "{}", json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}))?;
        let mut line = String::new();
        self.from.read_line(&mut line)?;
        let mut answer: Value = serde_json::from_str(&line).context("the proxy gave no answer")?;
        ensure!(answer.get("error").is_none(), "{}", answer["error"]["message"]);
        Ok(answer["result"].take())
    }

    /// The result's text, as a host that shows its model text would join it.
    fn call(&mut self, tool: &str, args: Value) -> Result<String> {
        let result = self.request("tools/call", json!({"name": tool, "arguments": args}))?;
        let blocks = result["content"].as_array().into_iter().flatten();
        Ok(blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n"))
    }
}

/// Runs the task `launch_date` against `server`, the command that an MCP host would start.
pub fn run(server: &mut Command) -> Result<Seen> {
    static CURSOR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"cursor\W+([0-9a-f]{12})").expect("the pattern is fixed"));
    static WANTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""id":"([^"]+)","title":"Launch date"#).expect("the pattern is fixed"));
    let mut child = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start the proxy")?;
    let (to, from) = child.stdin.take().zip(child.stdout.take()).context("the proxy has no pipes")?;
    let mut connection = Connection { to, from: BufReader::new(from), requests: 0 };
    let client = json!({"name": "tooltap-demo-script", "version": env!("CARGO_PKG_VERSION")});
    let hello = connection
        .request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}))?;
    writeln!(connection.to, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
    connection.request("tools/list", json!({}))?;

    let first_result = connection.call("search", json!({"query": "launch"}))?;
    let mut page = first_result.clone();
    while let Some(cursor) = CURSOR.captures(&page).filter(|_| !WANTED.is_match(&page)) {
        page = connection.call("search", json!({"query": "launch", "cursor": &cursor[1]}))?;
    }
    if let Some(wanted) = WANTED.captures(&page) {
        connection.call("read", json!({"id": &wanted[1]}))?;
    }
    drop(connection);
    child.wait()?;
    Ok(Seen { instructions: hello["instructions"].as_str().unwrap_or_default().into(), first_result })
}
