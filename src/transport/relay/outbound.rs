//! A message from the upstream, on its way to the client.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::inbound::round_key;
use super::ledger::{OpenCall, Pending, Purpose};
use super::{Link, Relay};
use crate::engine::Call;
use crate::record::{Record, Status};
use crate::store::now;
use crate::wire::json::{Doc, Edit, Json, ParseError};
use crate::wire::mcp::{self, Stage};
use crate::wire::rpc::{self, Message, Reply};

pub enum Outbound {
    Same,
    Changed(String),
    /// The message is not for the client.
    Dropped,
}

impl Relay {
    /// `repeatable` says that the message is an event which a resumed stream may bring again.
    pub fn outbound(&self, link: &Link, bytes: &[u8], repeatable: bool) -> Outbound {
        let doc = match Doc::from_bytes(bytes) {
            Ok(doc) => doc,
            // Anything else is a banner or a keep-alive.
            Err(ParseError::Syntax(_)) if !bytes.trim_ascii_start().starts_with(b"{") && !bytes.starts_with(b"[{") => {
                return Outbound::Same;
            }
            Err(ParseError::Syntax(_))
                if !self.engine.protects_results(self.peek(link).as_ref().map(|it| &*it.run)) =>
            {
                self.fail_unread(
                    link,
                    bytes,
                    Status::UpstreamError,
                    "an answer that is not valid JSON was relayed unread",
                );
                return Outbound::Same;
            }
            Err(error) => {
                let status = if error == ParseError::TooDeep { Status::ProxyError } else { Status::UpstreamError };
                let cause = format!("the answer was held back: {error}");
                return self.fail_unread(link, bytes, status, &cause).map_or(Outbound::Dropped, Outbound::Changed);
            }
        };
        let mut edits = Vec::new();
        for message in rpc::messages(doc.root()) {
            match Message::read(message) {
                Message::Response { id: Some(id), reply } => match self.ledger.answer(link, &id, repeatable) {
                    Some(pending) => {
                        if let Purpose::Ours(sender) = &pending.purpose {
                            sender.lock().take().map(|sender| sender.send(message.raw().into()));
                            return Outbound::Dropped;
                        }
                        edits.extend(self.reply(link, &pending, message, reply));
                    }
                    None => edits.extend(self.stray(link, reply)),
                },
                Message::Request { id: None, method, params: Some(task) }
                    if method.starts_with("notifications/tasks") =>
                {
                    edits.extend(self.task_state(link, task));
                }
                Message::Request { method, .. } if method == "notifications/tools/list_changed" => {
                    self.catalog.forget()
                }
                _ => {}
            }
        }
        if edits.is_empty() { Outbound::Same } else { Outbound::Changed(doc.edited(edits)) }
    }

    fn reply(&self, link: &Link, pending: &Pending, message: Json, reply: Reply) -> Vec<Edit> {
        let run = pending.live.as_ref().map(|live| &*live.run);
        match (&pending.purpose, reply) {
            (Purpose::Call(open), _) => self.call_reply(link, open, reply),
            (Purpose::TaskResult(task), _) => self.task_reply(link, task, reply),
            (Purpose::TaskState, Reply::Result(task)) => self.task_state(link, task),
            (Purpose::List { first }, Reply::Result(result)) => {
                self.catalog.learn(result);
                self.engine.list(run, result, *first).unwrap_or_else(|clash| {
                    self.flag(link, &clash);
                    vec![message.replace(rpc::error(
                        Some(&pending.id),
                        rpc::INTERNAL_ERROR,
                        &format!("tooltap: {clash}"),
                    ))]
                })
            }
            (Purpose::Hello(client), Reply::Result(result)) => {
                if link.shared {
                    self.introduce(&link.scope, client.clone());
                }
                let (edits, record) = self.engine.instruct(run, result, now());
                if let Some((live, shown)) =
                    self.tapped(pending.live.as_deref()).zip(record.as_ref().and_then(|it| it.shown.as_ref()))
                {
                    live.delivery.lock().expect(0, shown);
                }
                record.into_iter().for_each(|record| self.trace.write(&Record::Instructions(record)));
                edits
            }
            _ => Vec::new(),
        }
    }

    fn call_reply(&self, link: &Link, open: &Arc<OpenCall>, reply: Reply) -> Vec<Edit> {
        let result = match reply {
            Reply::Result(result) => result,
            Reply::Error(error) => {
                self.end(open, Status::RpcError, &error.get("message").unwrap_or(error).to_text());
                return self.with_facts(open.live.as_deref(), |run, facts| self.engine.treat_error(run, error, facts));
            }
        };
        let (key, fate) = match mcp::stage(result) {
            Stage::Complete => {
                let mut treated = self
                    .with_facts(open.live.as_deref(), |_, facts| self.engine.treat(&open.call, result, facts, now()));
                if link.gone.load(Ordering::Relaxed) {
                    let record = &mut treated.record;
                    (record.shown, record.poison_shown, record.error) =
                        (None, false, Some("the client left before the result".into()));
                }
                return self.conclude(open, treated);
            }
            Stage::Unknown(kind) => {
                self.end(
                    open,
                    Status::ProxyError,
                    &format!("a result of the unknown type `{kind}` was relayed unread"),
                );
                return Vec::new();
            }
            Stage::InputRequired => {
                (round_key(link, &open.call, result.get("requestState")), "the client gave no further input")
            }
            Stage::Task(task) => (task_key(link, &task), "the client did not fetch the task's result"),
        };
        open.set_fate(Status::Cancelled, fate);
        self.ledger.park(key, open.clone(), self.deadline());
        // A task may be over by the time that it is announced.
        if result.get("taskId").is_some() { self.task_state(link, result) } else { Vec::new() }
    }

    fn task_reply(&self, link: &Link, task: &str, reply: Reply) -> Vec<Edit> {
        match self.ledger.parked(&task_key(link, task), self.deadline()) {
            Some(open) if !matches!(reply, Reply::Result(it) if !matches!(mcp::stage(it), Stage::Complete)) => {
                self.call_reply(link, &open, reply)
            }
            Some(_) => Vec::new(),
            None => self.stray(link, reply),
        }
    }

    /// A task's state, which in the modern era holds its result.
    fn task_state(&self, link: &Link, state: Json) -> Vec<Edit> {
        let Some(task) = state.str_at(&["taskId"]) else { return Vec::new() };
        let present = |key| state.get(key).filter(|json| json.is_object());
        if let Some(reply) = present("result").map(Reply::Result).or(present("error").map(Reply::Error)) {
            return self.task_reply(link, &task, reply);
        }
        match (self.ledger.parked(&task_key(link, &task), self.deadline()), state.str_at(&["status"]).as_deref()) {
            (Some(open), Some("cancelled")) => self.end(&open, Status::Cancelled, "the task was cancelled"),
            (Some(open), Some("failed")) => open.set_fate(Status::ToolError, "the task failed"),
            _ => {}
        }
        Vec::new()
    }

    /// A tool's result whose call we did not see, as after a restart. Its tool is unknown, so it gets only what is for
    /// every tool, and the run is flagged.
    fn stray(&self, link: &Link, reply: Reply) -> Vec<Edit> {
        let Reply::Result(result) = reply else { return Vec::new() };
        if result.get("content").is_none_or(|content| content.kind() != crate::wire::json::Kind::Array) {
            return Vec::new();
        }
        self.flag(link, "a result arrived for a call that this process did not see");
        let live = self.peek(link);
        let open = OpenCall::new(Call::new(live.as_ref().map(|live| live.run.clone()), 0, None, now()), live);
        open.claim();
        self.conclude(
            &open,
            self.with_facts(open.live.as_deref(), |_, facts| self.engine.treat(&open.call, result, facts, now())),
        )
    }
}

fn task_key(link: &Link, task: &str) -> String {
    format!("task {:?} {task}", link.origin.session)
}
