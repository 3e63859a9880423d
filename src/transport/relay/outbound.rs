//! A message from the upstream, on its way to the client.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;

use super::calls::round_key;
use super::ledger::{OpenCall, Pending, Purpose};
use super::unanswered::blame_the_wait;
use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::delivery::Event;
use crate::engine::{Known, Operation, Treated};
use crate::record::{FaultKind, Record, Status};
use crate::result::ResultView;
use crate::transport::limits;
use crate::wire::json::{Edit, Json, ParseError};
use crate::wire::mcp::{self, Stage};
use crate::wire::rpc::{self, Message, Reply};

pub(super) const UNFETCHED: &str = "the client did not fetch the task's result";

pub enum Outbound {
    Same,
    /// The message with these edits, which a large one is not copied for.
    Edited(Vec<Edit>),
    /// An error of ours, in the message's place.
    Replaced(String),
    /// The message is not for the client.
    Dropped,
}

impl Relay {
    /// `repeatable` says that the message is an event which a resumed stream may bring again.
    pub async fn outbound(&self, link: &Link, bytes: &[u8], repeatable: bool) -> Outbound {
        let doc = match limits::parse(bytes) {
            Ok(doc) => doc,
            // Anything else is a banner or a keep-alive.
            Err(ParseError::Syntax(_)) if !bytes.trim_ascii_start().starts_with(b"{") && !bytes.starts_with(b"[{") => {
                return Outbound::Same;
            }
            Err(ParseError::Syntax(_))
                if !self.with_run(self.peek(link, None).as_deref(), |engine, run, _| engine.protects_results(run)) =>
            {
                self.pass_unread(link, bytes);
                return Outbound::Same;
            }
            Err(error) => {
                let status = if limits::is_too_deep(&error) { Status::ProxyError } else { Status::UpstreamError };
                let cause = format!("the answer was held back: {error}");
                return self.fail_unread(link, bytes, status, &cause).map_or(Outbound::Dropped, Outbound::Replaced);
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
                        edits.extend(match &pending.purpose {
                            Purpose::Call(open) => self.call_reply(link, open, reply).await,
                            _ => Box::pin(self.reply(link, &pending, message, reply)).await,
                        });
                    }
                    None => edits.extend(Box::pin(self.stray(link, reply)).await),
                },
                Message::Request { id: None, method, params: Some(task) }
                    if method.starts_with("notifications/tasks") =>
                {
                    edits.extend(self.task_state(link, task).await);
                }
                Message::Request { method, .. } if method == mcp::LIST_CHANGED => self.catalog.forget(),
                _ => {}
            }
        }
        if edits.is_empty() { Outbound::Same } else { Outbound::Edited(edits) }
    }

    /// The answer to a request that is not a call.
    async fn reply(&self, link: &Link, pending: &Pending, message: Json<'_>, reply: Reply<'_>) -> Vec<Edit> {
        let live = pending.live.as_deref();
        let (engine, run) = (self.engine(live), live.map(|live| &*live.run));
        self.note_pause(live, engine.is_paused());
        match (&pending.purpose, reply) {
            (Purpose::TaskResult(task), _) => self.task_reply(link, task, reply).await,
            (Purpose::TaskState, Reply::Result(task)) => self.task_state(link, task).await,
            (Purpose::List { first }, Reply::Result(result)) => {
                self.list(link, live, result, *first).unwrap_or_else(|clash| {
                    self.flag(link, FaultKind::Refused, &clash);
                    vec![message.replace(rpc::error(
                        Some(&pending.id),
                        rpc::INTERNAL_ERROR,
                        &format!("tooltap: {clash}"),
                    ))]
                })
            }
            (Purpose::List { .. }, Reply::Error(_)) => {
                self.flag_missing_tools(pending);
                Vec::new()
            }
            (Purpose::Hello(client), Reply::Result(result)) => {
                if link.shared {
                    self.introduce(&link.scope, client.clone());
                }
                let (mut edits, record) = engine.instruct(run, result, now());
                // Only a proxy that listens can be reloaded.
                if !pending.modern && link.origin.process.is_none() {
                    edits.extend(engine.announce_list_changes(result));
                }
                let shown = record.as_ref().and_then(|it| it.shown.clone());
                if let Some(live) = live.filter(|_| shown.is_some() && self.is_tapped()) {
                    self.note_delivery(live, Event::Gave { seq: 0, tool: None, bytes: 0, shown });
                }
                record.into_iter().for_each(|record| self.trace.write(&Record::Instructions(record)));
                edits
            }
            _ => Vec::new(),
        }
    }

    async fn call_reply(&self, link: &Link, open: &Arc<OpenCall>, reply: Reply<'_>) -> Vec<Edit> {
        let live = open.live.as_deref();
        let result = match reply {
            Reply::Result(result) => result,
            Reply::Error(error) => {
                Box::pin(self.judge(open, self.step(open, None, true))).await;
                Box::pin(self.settle(open)).await;
                self.end(open, Status::RpcError, &error.get("message").unwrap_or(error).to_text());
                return self.with_run(live, |engine, run, facts| engine.treat_error(run, error, facts));
            }
        };
        let (key, fate) = match mcp::stage(result) {
            Stage::Complete => return self.complete(link, open, result).await,
            Stage::Unknown(kind) => {
                self.end_unread(
                    open,
                    Status::ProxyError,
                    &format!("a result of the unknown type `{kind}` was relayed unread"),
                );
                return Vec::new();
            }
            Stage::InputRequired => {
                (round_key(link, live, &open.call.tool, result.get("requestState")), "the client gave no further input")
            }
            Stage::Task(task) => (task_key(link, &task), UNFETCHED),
        };
        Box::pin(self.park(key, open, fate)).await;
        // A task may be over by the time that it is announced.
        if result.get("taskId").is_some() { self.task_state(link, result).await } else { Vec::new() }
    }

    async fn complete(&self, link: &Link, open: &OpenCall, result: Json<'_>) -> Vec<Edit> {
        let step = self.step(open, Some(&ResultView::of_mcp(result)), mcp::is_error(result));
        let fired = self.judge(open, step).await;
        let mut treated = self.treat(link, open, result, &fired);
        if link.gone.load(Ordering::Relaxed) {
            let record = &mut treated.record;
            (record.shown, record.poison_shown, record.error) =
                (None, false, Some("the client left before the result".into()));
            blame_the_wait(record);
        }
        self.conclude(open, treated).await.unwrap_or_else(|unkept| {
            unkept.held_back.iter().map(|cause| ResultView::of_mcp(result).held_back(cause)).collect()
        })
    }

    /// A client that would reject the treated result gets only what protects it, as in a pause, and so in every arm.
    fn treat(&self, link: &Link, open: &OpenCall, result: Json, fired: &[String]) -> Treated {
        let holds_old_schema = self.holds_old_schema(link, open);
        self.with_run(open.live.as_deref(), |engine, _, facts| {
            let known = Known { facts, fired };
            if !holds_old_schema {
                return engine.treat(&open.call, &ResultView::of_mcp(result), known, now());
            }
            let mut treated = engine.paused().treat(&open.call, &ResultView::of_mcp(result), known, now());
            treated.paused = engine.is_paused();
            treated.record.add_untreated("its client holds a tool list from before a reload");
            treated
        })
    }

    async fn task_reply(&self, link: &Link, task: &str, reply: Reply<'_>) -> Vec<Edit> {
        match self.ledger.parked(&task_key(link, task), self.deadline(None)) {
            Some(open) if !matches!(reply, Reply::Result(it) if !matches!(mcp::stage(it), Stage::Complete)) => {
                self.call_reply(link, &open, reply).await
            }
            Some(_) => Vec::new(),
            None => self.stray(link, reply).await,
        }
    }

    /// A task's state, which in the modern era holds its result.
    fn task_state<'a>(&'a self, link: &'a Link, state: Json<'a>) -> BoxFuture<'a, Vec<Edit>> {
        Box::pin(async move {
            let Some(task) = state.str_at(&["taskId"]) else { return Vec::new() };
            let present = |key| state.get(key).filter(|json| json.is_object());
            if let Some(reply) = present("result").map(Reply::Result).or(present("error").map(Reply::Error)) {
                return self.task_reply(link, &task, reply).await;
            }
            match (
                self.ledger.parked(&task_key(link, &task), self.deadline(None)),
                state.str_at(&["status"]).as_deref(),
            ) {
                (Some(open), Some("cancelled")) => {
                    self.settle(&open).await;
                    self.end(&open, Status::Cancelled, "the task was cancelled");
                }
                (Some(open), Some("failed")) => open.set_fate(Status::ToolError, "the task failed"),
                _ => {}
            }
            Vec::new()
        })
    }

    /// A tool's result whose call we did not see, as after a restart. Its tool is unknown, so it gets only what is for
    /// every tool, and the run is flagged.
    async fn stray(&self, link: &Link, reply: Reply<'_>) -> Vec<Edit> {
        let Reply::Result(result) = reply else { return Vec::new() };
        if result.get("content").is_none_or(|content| content.kind() != crate::wire::json::Kind::Array) {
            return Vec::new();
        }
        self.flag(link, FaultKind::Untreated, "a result arrived for a call that this process did not see");
        let live = self.pass_through(link, result.raw()).await;
        let open = OpenCall::new(
            Operation { run: live.as_ref().map(|live| live.run.clone()), at: now(), ..Operation::tool_call(None) },
            live,
        );
        open.claim();
        self.complete(link, &open, result).await
    }
}

pub(super) fn task_key(link: &Link, task: &str) -> String {
    format!("task {:?} {task}", link.origin.session)
}
