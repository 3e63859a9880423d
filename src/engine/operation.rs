//! A call that has begun, whatever carries it, and the parts of its record that do not depend on a result.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::experiment::Engine;
use super::run::Run;
use crate::policy::Callee;
use crate::record::redact::is_redacted;
use crate::record::{self, Echo, Micros, Status};
use crate::result::verdict;
use crate::wire::json::{Doc, Json};
use crate::wire::mcp;

#[derive(Clone, Default)]
pub enum OperationKind {
    #[default]
    ToolCall,
    /// `uri` is as the server gets it.
    Resource { uri: String },
    /// A plain HTTP request. `wrap` is the key to put its answer under, if that is JSON and no object.
    Route { wrap: Option<String> },
}

/// Replicas store it, so its fields keep their names.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Operation {
    #[serde(skip)]
    pub run: Option<Arc<Run>>,
    #[serde(skip)]
    pub kind: OperationKind,
    #[serde(skip)]
    pub server: Option<Arc<str>>,
    /// Counts from 1 within a run.
    pub seq: u64,
    pub tool: String,
    /// As the agent spelled them.
    pub args: String,
    /// As they are forwarded, if that differs.
    pub restored: Option<String>,
    pub echo: Option<Echo>,
    pub decoy: bool,
    /// The canaries that the arguments hold.
    #[serde(default)]
    pub leaked: Vec<String>,
    /// The label of the `deny` rule that refused it, and whether that knew the user's prompt.
    #[serde(skip)]
    pub denied: Option<(String, bool)>,
    /// It is a write in a sandbox.
    #[serde(skip)]
    pub keeps_planted: bool,
    /// The name of its run's task.
    #[serde(skip)]
    pub task: Option<String>,
    pub tokens: BTreeMap<String, bool>,
    pub at: Micros,
    pub rounds: u32,
}

impl Operation {
    /// From the parameters of `tools/call`.
    pub fn tool_call(params: Option<Json>) -> Self {
        let tool = params.and_then(|params| params.str_at(&["name"])).unwrap_or_default().into_owned();
        let args = params.and_then(|params| params.get("arguments")).map_or("{}", Json::raw).to_owned();
        Self { tool, args, ..Default::default() }
    }

    /// `sent` is the URI as the agent spelled it in JSON.
    pub fn resource_read(sent: Json, uri: String) -> Self {
        let (kind, args) = (OperationKind::Resource { uri }, format!(r#"{{"uri":{}}}"#, sent.raw()));
        Self { kind, tool: mcp::READ_RESOURCE.into(), args, ..Default::default() }
    }

    pub fn callee(&self) -> Callee<'_> {
        let uri = if let OperationKind::Resource { uri } = &self.kind { Some(uri.as_str()) } else { None };
        Callee::recorded(self.server.as_deref(), &self.tool, uri)
    }

    pub fn is_resource(&self) -> bool {
        self.callee().is_resource
    }

    /// Completes "For a new one, call".
    pub fn again(&self) -> String {
        format!("{} again with {}", self.tool, &self.args[..self.args.floor_char_boundary(400)])
    }

    pub(super) fn args(&self) -> Option<Doc<'_>> {
        Doc::parse(self.args.as_str()).ok()
    }
}

impl Engine {
    pub(super) fn call_record(
        &self,
        call: &Operation,
        args: Option<Json>,
        status: Status,
        now: Micros,
    ) -> record::Call {
        let restored = call.restored.as_deref().and_then(|args| Doc::parse(args).ok());
        let restored = restored.as_ref().map(Doc::root);
        let mut record = record::Call {
            run: call.run.as_ref().map(|run| run.id.clone()),
            seq: call.seq,
            tool: call.tool.clone(),
            server: call.server.as_deref().map(String::from),
            args: args.map(|args| self.redactor.json(args, false)),
            status,
            experiment: Some(self.policy.name.clone()),
            unassigned: call.run.is_none(),
            at_us: Some(call.at),
            duration_us: Some(now.saturating_sub(call.at)),
            rounds: call.rounds,
            restored: restored.map(|args| self.redactor.json(args, false)),
            echo: call.echo,
            decoy: call.decoy,
            leaked: call.leaked.clone(),
            tokens: call.tokens.clone(),
            ..Default::default()
        };
        if record.args.iter().chain(&record.restored).any(|args| is_redacted(args.get())) {
            let forms: Vec<_> = args.into_iter().chain(restored).collect();
            record.verdicts = verdict::on_arguments(&self.policy, call.callee(), &forms).collect();
        }
        record
    }

    /// The record of a call whose answer streams through unread. `why` says that it was one to treat.
    pub fn untreated(&self, call: &Operation, status: Status, why: Option<&str>, now: Micros) -> record::Call {
        let mut record = self.call_record(call, call.args().as_ref().map(Doc::root), status, now);
        why.into_iter().for_each(|why| record.add_untreated(why));
        record::Call { data_changed: Some(false), ..record }
    }

    /// The record of a call that we answer with `text`.
    pub fn answered(&self, call: &Operation, status: Status, text: &str, now: Micros) -> record::Call {
        let record = self.ended(call, status, text, now);
        let hidden_by = self.hiding(call.run.as_deref(), call.callee()).filter(|_| status == Status::Blocked);
        let labels: Vec<_> = hidden_by.iter().map(|rule| rule.label()).collect();
        let mut record = record::Call {
            triggered: labels.clone(),
            applied: labels,
            error: record.error.clone().filter(|_| status != Status::Ok),
            bytes_out: Some(text.len() as u64),
            ..record
        };
        self.record_denial(call, &mut record);
        record
    }

    /// The record of a call that ends without a result.
    pub fn ended(&self, call: &Operation, status: Status, cause: &str, now: Micros) -> record::Call {
        let args = call.args();
        let args = args.as_ref().map(Doc::root);
        // A server's error may quote the arguments.
        let cause = self.without_secrets(cause, &args.map(record::redact::named_secrets).unwrap_or_default());
        let error = Some(cause.text().chars().take(1000).collect());
        record::Call { error, data_changed: Some(false), ..self.call_record(call, args, status, now) }
    }
}
