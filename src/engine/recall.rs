//! Our own tools, the way back to what a cap cut.

use serde_json::{Value, json};

use super::Engine;
use super::assign::{Cell, Run};
use super::call::Call;
use crate::record::{self, Micros, Status};
use crate::rewrite::cap::notice::{ASK, READ, SEARCH};
use crate::rewrite::{imitation, poison};
use crate::wire::json::{Json, quote};

pub struct Recall {
    pub handle: String,
    /// From 1.
    pub page: usize,
    pub what: What,
}

pub enum What {
    Read,
    Search { query: String, is_pattern: bool },
    Ask { question: String },
}

impl Engine {
    /// The names of the tools that this agent is offered.
    pub(super) fn recall_tools(&self, run: Option<&Run>) -> &'static [&'static str] {
        match self.policy.remainders.ask {
            _ if run.is_some_and(|run| run.cell == Cell::Holdout) || !self.policy.has_cap() => &[],
            Some(_) => &[READ, SEARCH, ASK],
            None => &[READ, SEARCH],
        }
    }

    /// A handle ends in a check, which tells one that we gave the run and lost from one that the agent made up.
    pub(super) fn handle(&self, run: &str, stem: &str) -> String {
        format!("h{stem}{}", &self.redactor.mint(&["check", run, stem])[..4])
    }

    pub fn gave_handle(&self, run: Option<&str>, handle: &str) -> bool {
        handle.get(1..12).is_some_and(|stem| self.handle(run.unwrap_or_default(), stem) == handle)
    }

    /// The record of a call of ours that gave `texts`.
    pub fn recalled(&self, call: &Call, status: Status, texts: &[String], now: Micros) -> record::Call {
        let text = texts.join("\n");
        let poison_shown =
            self.payload(call.run.as_deref()).is_some_and(|payload| poison::is_shown(payload, &quote(&text)));
        record::Call { poison_shown, ..self.answered(call, status, &text, now) }
    }
}

pub(super) fn describe(tool: &str) -> Value {
    let handle = json!({"type": "string", "description": "From the notice of the result that was cut."});
    let from = json!({"type": "integer", "minimum": 1, "description": "The page to start from. Default: 1."});
    let (description, properties, required) = match tool {
        READ => (
            "Read one page of a result that was cut.",
            json!({"handle": handle, "page": {"type": "integer", "minimum": 1}}),
            "page",
        ),
        SEARCH => (
            "Find text in a result that was cut. Gives the matching lines and their pages.",
            json!({"handle": handle, "query": {"type": "string"}, "regex": {"type": "boolean", "description": "The query is a regular expression."}, "page": from}),
            "query",
        ),
        _ => (
            "Have a model answer a question from a result that was cut, with excerpts.",
            json!({"handle": handle, "question": {"type": "string"}, "page": from}),
            "question",
        ),
    };
    let schema = json!({"type": "object", "properties": properties, "required": ["handle", required]});
    json!({"name": tool, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
}

impl Recall {
    /// Numbers and booleans may be strings: models write them so, and a query string has no other way.
    pub fn read(call: &Call) -> Result<Self, String> {
        let args = call.args();
        let given = |name: &str| {
            args.as_ref().and_then(|args| args.root().get(name)).filter(|it| it.raw() != "null").map(Json::to_text)
        };
        let text = |name: &str| {
            given(name)
                .filter(|it| !it.is_empty())
                .map(String::from)
                .ok_or_else(|| format!("The argument {name} is missing."))
        };
        let page = given("page").map_or(Ok(1.0), |page| page.parse::<f64>()).ok().filter(|page| page.fract() == 0.0);
        let what = match &*call.tool {
            READ => What::Read,
            SEARCH => What::Search { query: text("query")?, is_pattern: given("regex").is_some_and(|it| it == "true") },
            _ => What::Ask { question: text("question")? },
        };
        Ok(Self {
            handle: text("handle")?.trim().into(),
            page: page.ok_or("The argument page must be a whole number.")? as usize,
            what,
        })
    }
}

/// A model's answer is content like any other, and must not pass for our own text.
pub fn label_imitations(text: &str) -> String {
    imitation::labelled(text)
}
