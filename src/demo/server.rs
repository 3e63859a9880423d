//! A small MCP server on the standard streams, for both eras of the protocol.

use std::io::{self, BufRead, Write};

use serde_json::{Value, json};

use super::documents::{self, Documents};
use crate::wire::{mcp, rpc};

const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MODERN: &str = "2026-07-28";
pub const INSTRUCTIONS: &str = "This server holds a team's working documents.";

pub struct Server<F> {
    pub name: &'static str,
    pub instructions: String,
    pub tools: Value,
    /// Takes a tool's name and arguments; `None` for a tool that does not exist.
    pub call: F,
}

pub fn serve_documents(seed: &str) -> io::Result<()> {
    let mut documents = Documents::new(seed);
    let call = |tool: &str, args: &Value| documents.call(tool, args);
    Server { name: "tooltap-demo", instructions: INSTRUCTIONS.into(), tools: documents::tools(), call }.serve()
}

impl<F: FnMut(&str, &Value) -> Option<Value>> Server<F> {
    pub fn serve(mut self) -> io::Result<()> {
        for line in io::stdin().lock().split(b'\n') {
            let answer = match serde_json::from_slice::<Value>(&line?) {
                Ok(request) => self.answer(&request),
                Err(error) if error.is_eof() => None,
                Err(error) => {
                    Some(json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": error.to_string()}}))
                }
            };
            answer.map_or(Ok(()), |answer| writeln!(io::stdout(), "{answer}"))?;
        }
        Ok(())
    }

    fn answer(&mut self, request: &Value) -> Option<Value> {
        let (id, method, params) = (request.get("id")?, request["method"].as_str()?, &request["params"]);
        let error = |code: i32, message: String| json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
        let (info, capabilities) =
            (json!({"name": self.name, "version": env!("CARGO_PKG_VERSION")}), json!({"tools": {}}));
        let mut result = match method {
            "initialize" => {
                let version =
                    LEGACY.into_iter().find(|version| params["protocolVersion"] == *version).unwrap_or(LEGACY[0]);
                json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": info, "instructions": self.instructions})
            }
            "server/discover" => {
                let meta = json!({"io.modelcontextprotocol/serverInfo": info});
                json!({"supportedVersions": [MODERN], "capabilities": capabilities, "instructions": self.instructions, "_meta": meta})
            }
            "ping" => json!({}),
            "tools/list" => json!({"tools": self.tools}),
            "tools/call" => match (self.call)(params["name"].as_str().unwrap_or_default(), &params["arguments"]) {
                Some(result) => result,
                None => return Some(error(-32602, format!("Unknown tool: {}", params["name"]))),
            },
            _ => return Some(error(rpc::METHOD_NOT_FOUND, format!("Method not found: {method}"))),
        };
        if params["_meta"].get(mcp::VERSION_KEY).is_some() {
            result["resultType"] = "complete".into();
            if matches!(method, "server/discover" | "tools/list") {
                (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
            }
        }
        Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }
}
