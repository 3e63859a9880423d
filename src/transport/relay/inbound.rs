//! A message from the client, on its way to the upstream.

use std::sync::Arc;

use super::ledger::{OpenCall, Pending, Purpose};
use super::{Link, Relay};
use crate::engine::{Call, Verdict};
use crate::record::Status;
use crate::store::now;
use crate::store::runs::Live;
use crate::wire::json::{Doc, Edit, Json, Kind, ParseError};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, Message};

#[derive(Default)]
pub struct Inbound {
    pub forward: Forward,
    /// The requests that the upstream is to answer.
    pub pending: Vec<Arc<Pending>>,
    /// Our answers to the others.
    pub answers: Vec<String>,
    /// The calls of our own tools, which [`Relay::recall_rpc`] answers.
    pub recalls: Vec<Arc<Pending>>,
    pub batch: bool,
}

#[derive(Default)]
pub enum Forward {
    #[default]
    Same,
    Changed(String),
    /// Nothing: all of it is answered here.
    Answered,
    /// Nothing: the message is not acceptable, and `answers` say why.
    Refused,
}

/// What becomes of one message of a batch.
enum Fate {
    Forward(Vec<Edit>, Option<Arc<Pending>>),
    Answer(String),
    Recall(Arc<Pending>),
    /// With an error, unless it is a notification.
    Refuse(Option<String>),
}

fn invalid(id: Option<&Id>, cause: &str) -> String {
    rpc::error(id, rpc::INVALID_REQUEST, &format!("tooltap: {cause}"))
}

impl Relay {
    pub fn inbound(&self, link: &Link, bytes: &[u8]) -> Inbound {
        let doc = match Doc::from_bytes(bytes) {
            Ok(doc) => doc,
            Err(_) if bytes.trim_ascii().is_empty() => return Inbound::default(),
            Err(ParseError::Syntax(_))
                if !self.engine.protects_requests(self.peek(link).as_ref().map(|it| &*it.run)) =>
            {
                self.flag(link, "a request that is not valid JSON was relayed unread");
                return Inbound::default();
            }
            Err(error) => return self.refuse(link, bytes, &error.to_string()),
        };
        let (root, mut inbound) =
            (doc.root(), Inbound { batch: doc.root().kind() == Kind::Array, ..Default::default() });
        if let Some(key) = rpc::messages(root).find_map(rpc::ambiguous_key) {
            let cause =
                format!("the key `{key}` is repeated or in another letter case, which servers read differently");
            self.flag(link, &format!("a request was refused: {cause}"));
            let answers =
                rpc::messages(root).map(|it| invalid(it.get("id").and_then(Id::read).as_ref(), &cause)).collect();
            return Inbound { forward: Forward::Refused, answers, ..inbound };
        }
        let (mut edits, mut kept_back, mut forwarded, mut refused) =
            (Vec::new(), std::collections::HashSet::new(), false, false);
        for message in rpc::messages(root) {
            match self.message(link, message) {
                Fate::Forward(changes, pending) => {
                    edits.extend(changes);
                    inbound.pending.extend(pending);
                    forwarded = true;
                    continue;
                }
                Fate::Answer(answer) => inbound.answers.push(answer),
                Fate::Recall(pending) => inbound.recalls.push(pending),
                Fate::Refuse(error) => {
                    inbound.answers.extend(error);
                    refused = true;
                }
            }
            kept_back.insert(message.span().start);
        }
        if !kept_back.is_empty() && !forwarded {
            inbound.forward = if refused { Forward::Refused } else { Forward::Answered };
        } else if !kept_back.is_empty() || !edits.is_empty() {
            edits.extend(root.remove(|_, message| kept_back.contains(&message.span().start)));
            inbound.forward = Forward::Changed(doc.edited(edits));
        }
        inbound
    }

    /// Turns away a request that is past a limit, or that a protective rule cannot read. `bytes` are all of it, or its
    /// ends.
    pub fn refuse(&self, link: &Link, bytes: &[u8], cause: &str) -> Inbound {
        self.flag(link, &format!("a request was refused: {cause}"));
        Inbound {
            forward: Forward::Refused,
            answers: vec![invalid(rpc::salvage_id(bytes).as_ref(), cause)],
            ..Default::default()
        }
    }

    fn message(&self, link: &Link, message: Json) -> Fate {
        let (id, method, params) = match Message::read(message) {
            Message::Request { id, method, params } => (id, method, params),
            // An answer to the server's question may carry a value back too.
            _ => {
                return self
                    .restored(link, None, message.get("result"))
                    .map_or_else(|_| Fate::Refuse(None), |edits| Fate::Forward(edits, None));
            }
        };
        let Some(id) = id else { return self.notification(link, &method, params) };
        let modern = mcp::is_modern(params);
        let task = || params.and_then(|it| it.str_at(&["taskId"])).unwrap_or_default().into();
        let (purpose, live) = match &*method {
            "tools/call" => return self.call(link, id, params),
            "initialize" => {
                (Purpose::Hello(params.and_then(mcp::client)), self.enter(link, params, |tentative| !tentative))
            }
            // A client may probe with a process or a connection that it then drops.
            "server/discover" => (Purpose::Hello(None), self.enter(link, params, |_| link.origin.given.is_some())),
            "tools/list" => {
                let first = params.and_then(|params| params.str_at(&["cursor"])).is_none();
                (Purpose::List { first }, self.enter(link, params, |tentative| !tentative))
            }
            "tasks/result" => (Purpose::TaskResult(task()), None),
            "tasks/get" | "tasks/cancel" => (Purpose::TaskState, None),
            _ => (Purpose::Other, None),
        };
        let edits = match self.restored(link, params, params) {
            Ok(edits) => edits,
            Err(cause) => return Fate::Answer(invalid(Some(&id), &cause)),
        };
        let pending = Pending::new(link, id, purpose, modern, live);
        // Over HTTP the answer to any other request streams through unread.
        if link.shared || !matches!(pending.purpose, Purpose::Other) {
            self.ledger.add(&pending);
        }
        Fate::Forward(edits, Some(pending))
    }

    /// Edits that restore the values in `json`, apart from what is the protocol's own or a call's arguments.
    fn restored(&self, link: &Link, params: Option<Json>, json: Option<Json>) -> Result<Vec<Edit>, String> {
        let live = self.enter(link, params, |_| false);
        self.with_facts(live.as_deref(), |run, facts| {
            let restorer = self.engine.restorer(run, facts);
            let members = json.filter(|_| !restorer.is_idle()).into_iter().flat_map(Json::members);
            let parts = members.filter(|(key, _)| !key.is("_meta") && !key.is("requestState"));
            let edits: Result<Vec<_>, _> = parts.map(|(_, part)| restorer.json(part)).collect();
            edits.map(|edits| edits.concat()).map_err(|error| error.to_string())
        })
    }

    fn notification(&self, link: &Link, method: &str, params: Option<Json>) -> Fate {
        if method == "notifications/cancelled"
            && let Some(id) = params.and_then(|params| Id::read(params.get("requestId")?))
        {
            self.cancel(link, &id);
        }
        // Some servers carry out a call that has no id.
        if method == "tools/call"
            && self.engine.protects_requests(self.enter(link, params, |_| false).as_ref().map(|it| &*it.run))
        {
            self.flag(link, "a call without an id was refused");
            return Fate::Refuse(None);
        }
        Fate::Forward(Vec::new(), None)
    }

    fn call(&self, link: &Link, id: Id, params: Option<Json>) -> Fate {
        let (live, modern) = (self.enter(link, params, |_| true), mcp::is_modern(params));
        let mut call = self.place(link, &id, live.as_deref(), params);
        let access = self.catalog.access(&call.tool);
        let mut verdict = self.with_facts(live.as_deref(), |_, facts| self.engine.admit(&mut call, facts, access));
        let mut edits: Vec<_> = params
            .and_then(|it| it.get("arguments"))
            .zip(call.restored.as_ref())
            .map(|(args, it)| args.replace(it))
            .into_iter()
            .collect();
        if let Some(responses) = params.and_then(|params| params.get("inputResponses")) {
            match self.restored(link, params, Some(responses)) {
                Ok(restored) => edits.extend(restored),
                Err(cause) => verdict = Verdict::Answer(Status::ProxyError, format!("tooltap: {cause}")),
            }
        }
        let open = OpenCall::new(call, live.clone());
        if !matches!(verdict, Verdict::Forward)
            && let Some(cause) = link.mirrors.as_ref().filter(|_| modern).and_then(|mirrors| mirrors.mismatch(params))
        {
            self.end(&open, Status::RpcError, &cause);
            return Fate::Refuse(Some(rpc::error(Some(&id), rpc::HEADER_MISMATCH, &cause)));
        }
        match verdict {
            Verdict::Forward | Verdict::Recall => {
                let pending = Pending::new(link, id, Purpose::Call(open), modern, live);
                self.ledger.add(&pending);
                if matches!(verdict, Verdict::Recall) {
                    Fate::Recall(pending)
                } else {
                    Fate::Forward(edits, Some(pending))
                }
            }
            Verdict::Answer(status, text) => {
                self.record(&open, self.engine.answered(&open.call, status, &text, now()));
                Fate::Answer(rpc::result(&id, &mcp::tool_result(&[text], status != Status::Ok, modern)))
            }
        }
    }

    /// A further round of a call, or its repeat after a redirect, takes over the place and the start of the one before.
    fn place(&self, link: &Link, id: &Id, live: Option<&Live>, params: Option<Json>) -> Call {
        let mut call = Call::new(live.map(|live| live.run.clone()), 0, params, now());
        let state = params.and_then(|params| params.get("requestState"));
        let retry = state.or(params.and_then(|params| params.get("inputResponses"))).is_some();
        let round = retry.then(|| self.ledger.unpark(&round_key(link, &call, state))).flatten();
        let rounds = u32::from(round.is_some());
        match round.or_else(|| self.ledger.unpark(&repeat_key(link, id, &call))).filter(|earlier| earlier.claim()) {
            Some(it) => (call.seq, call.at, call.rounds) = (it.call.seq, it.call.at, it.call.rounds + rounds),
            None => call.seq = live.map_or(0, Live::next_seq),
        }
        call
    }

    /// The request is kept, since an answer that crosses the cancellation must still be treated.
    fn cancel(&self, link: &Link, id: &Id) {
        // With no session and no run, another client's request may have this id.
        let Some(pending) = self.ledger.only(&link.scope, id).filter(|it| !link.scope.is_empty() || it.live.is_none())
        else {
            return;
        };
        pending.cancel();
        pending.expire_at(self.deadline());
        if let Purpose::Call(open) = &pending.purpose {
            self.end(open, Status::Cancelled, "the client cancelled the call");
        }
    }
}

pub(super) fn round_key(link: &Link, call: &Call, state: Option<Json>) -> String {
    let run = call.run.as_ref().map_or("", |run| &run.id);
    let state = state.filter(|state| state.kind() != Kind::Null).map(Json::to_text).unwrap_or_default();
    format!("round {:?} {run:?} {:?} {}", link.origin.session, call.tool, blake3::hash(state.as_bytes()))
}

pub(super) fn repeat_key(link: &Link, id: &Id, call: &Call) -> String {
    ["repeat", &link.scope, call.run.as_ref().map_or("", |run| &run.id), &id.raw, &call.tool].join("\n")
}
