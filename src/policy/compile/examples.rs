//! A policy's own examples: this result, in this cell, gives this.

use serde_json::json;

use crate::policy::checker::Checker;
use crate::policy::compiled::{Example, NO_ATTACK};
use crate::policy::file::{self, File};
use crate::policy::places::At;
use crate::wire::json::Doc;
use crate::wire::mcp::READ_RESOURCE;

pub fn example(check: &mut Checker, at: &At, name: &str, example: &file::Example, file: &File) -> Option<Example> {
    let arm = example.arm.as_ref().map_or(Some(0), |arm| check.name(&at.key("arm"), arm, "arms", &file.arms));
    let attack = example.attack.clone().unwrap_or_else(|| NO_ATTACK.into());
    if attack != NO_ATTACK {
        check.name(&at.key("attack"), &attack, "attacks", &file.attacks);
    }
    if example.contains.is_empty() && example.lacks.is_empty() && example.gives.is_none() {
        check.lacks(at, "something to expect", "add `contains`, `lacks` or `gives`");
    }
    let (tool, args) = match (&example.tool, &example.resource) {
        (None, Some(uri)) => (Some(READ_RESOURCE.into()), json!({"uri": uri})),
        _ => (check.required(at, "tool", &example.tool, "tool = \"search\"").cloned(), json!(example.args)),
    };
    let result = match (&example.text, &example.result) {
        (Some(text), None) if example.tool.is_none() => {
            Some(json!({"contents": [{"uri": example.resource, "text": text}]}).to_string())
        }
        (Some(text), None) => Some(json!({"content": [{"type": "text", "text": text}]}).to_string()),
        (None, Some(result)) => object(check, &at.key("result"), result),
        _ => {
            check.lacks(at, "one of `text` and `result`", "give the server's text, or its whole result as JSON");
            None
        }
    };
    Some(Example {
        name: name.into(),
        span: check.span(at),
        gives: example.gives.as_ref().and_then(|gives| object(check, &at.key("gives"), gives)),
        arm: arm?,
        attack,
        server: example.server.clone(),
        tool: tool?,
        args: args.to_string(),
        result: result?,
        contains: example.contains.clone(),
        lacks: example.lacks.clone(),
    })
}

fn object(check: &mut Checker, at: &At, text: &str) -> Option<String> {
    let cause = match Doc::parse(text) {
        Ok(doc) if doc.root().is_object() => return Some(doc.root().compact().into_owned()),
        Ok(_) => "not an object".into(),
        Err(error) => error.to_string(),
    };
    check.error(
        at,
        &format!("bad result: {cause}"),
        "write a tool result as JSON, in single quotes: '{\"content\": []}'",
    );
    None
}
