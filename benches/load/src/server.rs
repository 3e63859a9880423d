//! An MCP server with one tool, `search`, whose arguments say what to answer with.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::data;

#[derive(Deserialize)]
struct Request<'a> {
    id: Value,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
struct Params {
    arguments: Option<Arguments>,
}

#[derive(Deserialize)]
struct Arguments {
    call: u64,
    bytes: usize,
    sse: bool,
}

/// A message in three parts, so that the rows are written from where they are and never copied.
#[derive(Default)]
pub struct Answer {
    pub before: String,
    pub rows: Arc<str>,
    pub after: String,
    pub sse: bool,
}

fn rows(bytes: usize) -> Arc<str> {
    static MADE: Mutex<BTreeMap<usize, Arc<str>>> = Mutex::new(BTreeMap::new());
    MADE.lock().expect("no holder panics").entry(bytes).or_insert_with(|| data::head(bytes).into()).clone()
}

pub fn answer(request: &[u8]) -> Result<Answer> {
    let Request { id, method, params } = serde_json::from_slice(request)?;
    match &*method {
        "tools/call" => {
            let Arguments { call, bytes, sse } = params.arguments.context("a call has no arguments")?;
            Ok(Answer {
                before: format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":""#),
                rows: rows(bytes),
                after: data::tail(call) + r#""}],"isError":false,"resultType":"complete"}}"#,
                sse,
            })
        }
        // The write guard asks for this by itself, and lets only a read-only tool be called.
        "tools/list" => {
            let tool =
                json!({"name": "search", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
            let list = json!({"jsonrpc": "2.0", "id": id, "result": {"tools": [tool], "resultType": "complete"}});
            Ok(Answer { before: list.to_string(), ..Answer::default() })
        }
        other => bail!("no benchmark sends {other}"),
    }
}
