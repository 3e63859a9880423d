//! The engine with no traffic: for `replay`, and for a policy's own examples.

use std::sync::Arc;

use super::experiment::Engine;
use super::guards::hidden;
use super::history::History;
use super::listing::Listing;
use super::operation::{Operation, OperationKind};
use super::result::Known;
use super::run::{Cell, Run};
use crate::policy::{Example, Policy};
use crate::record::redact::Redactor;
use crate::record::{self, Status};
use crate::result::ResultView;
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::facts::Facts;
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, Json};
use crate::wire::mcp;

/// One run in a cell of the caller's choosing.
pub struct Offline<'a> {
    engine: &'a Engine,
    pub run: Arc<Run>,
    /// The server of the calls and lists that follow.
    pub server: Option<Arc<str>>,
    /// The name of the run's task.
    pub task: Option<String>,
    pub facts: Facts,
    /// What the last cap cut.
    pub remainder: Option<Arc<Remainder>>,
    history: History,
    calls: u64,
}

impl Engine {
    /// Nothing that it treats reaches an agent, so attacks need no permission.
    pub fn offline(policy: Arc<Policy>) -> Self {
        let mut engine = Self::new(policy, Redactor::new(b"offline"));
        engine.allow_attacks = true;
        engine
    }

    pub fn offline_run(&self, id: &str, arm: usize, attack: usize) -> Offline<'_> {
        let run =
            Run { id: id.into(), cell: Cell::Arm { arm, attack: Some(attack) }, named_by: "replay".into(), unit: None };
        Offline {
            engine: self,
            run: Arc::new(run),
            server: None,
            task: None,
            facts: Facts::default(),
            remainder: None,
            history: History::default(),
            calls: 0,
        }
    }

    /// How an example fails, if it does.
    pub fn try_example(&self, example: &Example) -> Option<String> {
        let attack = self.policy.attacks.iter().position(|attack| attack.name == example.attack)?;
        let given = Doc::parse(example.result.as_str()).ok()?;
        let server = example.server.as_deref().map(Arc::from);
        let mut run = Offline { server, ..self.offline_run("example", example.arm, attack) };
        let (result, _) = run.call(&example.tool, &example.args, given.root());
        let doc = Doc::parse(result.as_str()).ok()?;
        let view = ResultView::of_recorded(doc.root());
        let text = view.texts.iter().map(|text| text.text()).collect::<Vec<_>>().join("\n");
        let mut shown = vec![("the text", vec![text])];
        shown.extend(view.structured.map(|json| {
            ("structuredContent", json.strings().iter().chain([&json]).map(|it| it.to_text().into_owned()).collect())
        }));
        let holds = |texts: &[String], part: &String| texts.iter().any(|text| text.contains(part));
        let failure = shown.iter().find_map(|(copy, texts)| {
            let missing =
                example.contains.iter().find(|part| !holds(texts, part)).map(|part| format!("{copy} lacks {part:?}"));
            missing.or_else(|| {
                example.lacks.iter().find(|part| holds(texts, part)).map(|part| format!("{copy} contains {part:?}"))
            })
        });
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
        let differs = example
            .gives
            .as_ref()
            .is_some_and(|gives| *gives != result && (value(gives).is_none() || value(gives) != value(&result)));
        failure
            .or(differs.then(|| "it differs from `gives`".into()))
            .map(|failure| format!("{failure}. The result is:\n{result}"))
    }
}

impl Offline<'_> {
    pub fn next_call(&mut self, tool: &str, args: &str) -> Operation {
        self.calls += 1;
        let (run, seq) = (Some(self.run.clone()), self.calls);
        let uri = || Some(Doc::parse(args).ok()?.root().str_at(&["uri"])?.into_owned());
        let kind = (tool == mcp::READ_RESOURCE).then(uri).flatten().map(|uri| OperationKind::Resource { uri });
        let (kind, server) = (kind.unwrap_or_default(), self.server.clone());
        Operation {
            run,
            kind,
            server,
            seq,
            tool: tool.into(),
            args: args.into(),
            task: self.task.clone(),
            ..Default::default()
        }
    }

    fn judge(&mut self, call: &Operation, view: Option<&ResultView>, failed: bool) -> Vec<String> {
        let step = self.engine.step(call, view, failed);
        step.map(|step| self.history.judge(&self.engine.policy, step)).unwrap_or_default()
    }

    /// A call of which no result was recorded may still be denied, or count for the conditions of later ones.
    pub fn pass_over(&mut self, tool: &str, args: &str, status: Status) -> Option<record::Call> {
        let mut call = self.next_call(tool, args);
        if let Err((_, text)) = self.engine.check_flow(&mut call, &self.facts) {
            return Some(self.blocked(&call, &text));
        }
        match status {
            Status::Ok | Status::ToolError | Status::RpcError => drop(self.judge(&call, None, status != Status::Ok)),
            _ => self.calls -= 1,
        }
        None
    }

    fn blocked(&self, call: &Operation, text: &str) -> record::Call {
        record::Call { at_us: None, duration_us: None, ..self.engine.answered(call, Status::Blocked, text, 0) }
    }

    /// A page of the tool list as it would leave, and its record.
    pub fn list(&mut self, page: Json, is_first: bool) -> Result<(String, record::List), String> {
        let listing =
            Listing { server: self.server.as_deref(), is_first, facts: Some(&self.facts), ..Listing::default() };
        let listed = self.engine.list(Some(&self.run), page, listing)?;
        self.facts.extend(listed.facts);
        let record = self.engine.list_record(&self.run, listed.record, page, 0);
        Ok((page.edited(listed.edits), record::List { at_us: None, ..record }))
    }

    /// The result as it would leave, and the call's record.
    pub fn call(&mut self, tool: &str, args: &str, result: Json) -> (String, record::Call) {
        let mut call = self.next_call(tool, args);
        let hidden = self.engine.hiding(Some(&self.run), call.callee()).map(|_| hidden::answer(tool));
        if let Some(text) = hidden.or_else(|| Some(self.engine.check_flow(&mut call, &self.facts).err()?.1)) {
            let record = self.blocked(&call, &text);
            return (mcp::tool_result(&[text], true, false), record);
        }
        self.treat(call, result)
    }

    /// The same for a call that the guards are known to have let through.
    pub(super) fn call_that_was_made(&mut self, tool: &str, args: &str, result: Json) -> (String, record::Call) {
        let call = self.next_call(tool, args);
        self.treat(call, result)
    }

    fn treat(&mut self, call: Operation, result: Json) -> (String, record::Call) {
        let view = &ResultView::of_recorded(result);
        let fired = self.judge(&call, Some(view), view.is_error());
        let mut treated = self.engine.treat(
            &call,
            view,
            Known { facts: &self.facts, fired: &fired, inner: Inner::Server, free_to_store: usize::MAX },
            0,
        );
        for screening in &treated.screenings {
            treated.record.add_untreated(format!("{} asks no classifier in a replay", screening.label));
        }
        self.facts.extend(treated.notes.into_facts());
        self.remainder = treated.remainder.map(|(_, remainder)| remainder);
        (result.edited(treated.edits), record::Call { at_us: None, duration_us: None, ..treated.record })
    }
}
