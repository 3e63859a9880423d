//! The engine's promises, as properties of any result.

mod attacks;
mod rules;
mod schemas;
mod swaps;
mod truth;

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::offline::Offline;
use super::*;
use crate::record::{Echo, Status};
use crate::rewrite::facts::Facts;
use crate::wire::json::{Doc, quote};
use crate::wire::spellings;

fn engine(policy: &str) -> Engine {
    Engine::offline(Arc::new(crate::rewrite::rules::policy(policy)))
}

fn treat(run: &mut Offline, tool: &str, result: &str) -> (String, crate::record::Call) {
    run.call(tool, "{}", Doc::parse(result).unwrap().root())
}

/// A result with the same JSON in both copies.
fn both(json: &str) -> String {
    format!(r#"{{ "x":1.10,"content":[ {{"type":"text","text":{}}}],"structuredContent":{json}}}"#, quote(json))
}

/// The verdict on a call, and its arguments as they would be forwarded.
fn send(
    engine: &Engine,
    run: &mut Offline,
    tool: &str,
    args: Value,
    access: Access,
) -> (Result<Value, Status>, Operation) {
    let mut call = run.next_call(tool, &args.to_string());
    let forwarded = match engine.admit(&mut call, &run.facts, access) {
        Verdict::Forward => Ok(serde_json::from_str(call.restored.as_ref().unwrap_or(&call.args)).unwrap()),
        Verdict::Answer(status, _) => Err(status),
        Verdict::OwnTool => Err(Status::Ok),
    };
    (forwarded, call)
}

const GUIDED: &str = "
    values.any = { tool = '*', path = '$..a', from = 'server' }
    guidance.g = { tool = '*', call = 'next', reason = 'next_step' }
    arms.bare = {}
    arms.typed = { handles = ['any'], guidance = ['g'], format = 'typed' }
";

proptest! {
    #![proptest_config(spellings::seeded(128))]

    #[test]
    fn an_arm_with_no_treatment_leaves_every_byte(json in spellings::json()) {
        let engine = engine(GUIDED);
        let (after, record) = treat(&mut engine.offline_run("r", 0, 0), "t", &both(&json));
        prop_assert_eq!(after, both(&json));
        prop_assert!(record.triggered.contains(&"guidance.g".into()) && record.data_changed == Some(false));
    }

    #[test]
    fn removing_what_we_added_gives_back_every_byte(json in spellings::json()) {
        let (engine, before) = (engine(GUIDED), both(&format!(r#"{{ "k" : {json} }}"#)));
        let after = Doc::parse(treat(&mut engine.offline_run("r", 1, 0), "t", &before).0).unwrap();
        let block = after.root().get("content").unwrap().items().next().unwrap().span();
        let (key, value) = after.root().get("structuredContent").unwrap().members().next().unwrap();
        let added = [block.start..block.end + 1, key.span().start..value.span().end + 1];
        prop_assert_eq!(after.edited(added.map(|range| crate::wire::json::Edit::new(range, "")).into()), before);
    }
}
