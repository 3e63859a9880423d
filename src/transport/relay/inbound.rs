//! A message from the client, on its way to the upstream.

use std::sync::Arc;

use super::ledger::{OpenCall, Pending, Purpose};
use super::{Link, Relay};
use crate::engine::Call;
use crate::record::Status;
use crate::store::now;
use crate::store::runs::Live;
use crate::wire::json::{Doc, Json, Kind, ParseError};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, Message};

#[derive(Default)]
pub struct Inbound {
    pub forward: Forward,
    /// The requests that the upstream is to answer.
    pub pending: Vec<Arc<Pending>>,
    /// Our answers to the others.
    pub answers: Vec<String>,
    pub batch: bool,
}

#[derive(Default)]
pub enum Forward {
    #[default]
    Same,
    /// Nothing: the message is not acceptable, and `answers` say why.
    Refused,
}

impl Inbound {
    fn refused(id: Option<&Id>, cause: &str) -> Self {
        let answers = vec![rpc::error(id, rpc::INVALID_REQUEST, &format!("tooltap: {cause}"))];
        Self { forward: Forward::Refused, answers, ..Default::default() }
    }
}

impl Relay {
    pub fn inbound(&self, link: &Link, bytes: &[u8]) -> Inbound {
        let doc = match Doc::from_bytes(bytes) {
            Ok(doc) => doc,
            Err(_) if bytes.trim_ascii().is_empty() => return Inbound::default(),
            Err(error @ ParseError::TooDeep) => return self.refuse(link, bytes, &error.to_string()),
            Err(ParseError::Syntax(_)) => {
                self.flag(link, "a request that is not valid JSON was relayed unread");
                return Inbound::default();
            }
        };
        let batch = doc.root().kind() == Kind::Array;
        if let Some(key) = rpc::messages(doc.root()).find_map(rpc::ambiguous_key) {
            let cause =
                format!("the key `{key}` is repeated or in another letter case, which servers read differently");
            self.flag(link, &format!("a request was refused: {cause}"));
            let ids = rpc::messages(doc.root()).map(|message| message.get("id").and_then(Id::read));
            let answers = ids.flat_map(|id| Inbound::refused(id.as_ref(), &cause).answers).collect();
            return Inbound { forward: Forward::Refused, answers, batch, pending: Vec::new() };
        }
        let pending = rpc::messages(doc.root()).filter_map(|message| self.request(link, message)).collect();
        Inbound { pending, batch, ..Default::default() }
    }

    /// Turns away a request that is past a limit. `bytes` are all of it, or its ends.
    pub fn refuse(&self, link: &Link, bytes: &[u8], cause: &str) -> Inbound {
        self.flag(link, &format!("a request was refused: {cause}"));
        Inbound::refused(rpc::salvage_id(bytes).as_ref(), cause)
    }

    fn request(&self, link: &Link, message: Json) -> Option<Arc<Pending>> {
        let Message::Request { id, method, params } = Message::read(message) else { return None };
        let Some(id) = id else {
            if method == "notifications/cancelled" {
                self.cancel(link, &Id::read(params?.get("requestId")?)?);
            }
            return None;
        };
        let live = match &*method {
            "tools/call" => self.enter(link, params, |_| true),
            "initialize" | "tools/list" => self.enter(link, params, |tentative| !tentative),
            // A client may probe with a process or a connection that it then drops.
            "server/discover" => self.enter(link, params, |tentative| !tentative && link.origin.given.is_some()),
            _ => None,
        };
        let purpose = match &*method {
            "initialize" | "server/discover" => Purpose::Hello(params.and_then(mcp::client)),
            "tools/list" => Purpose::List,
            "tools/call" => Purpose::Call(self.open_call(link, &id, live.clone(), params)),
            "tasks/result" => {
                Purpose::TaskResult(params.and_then(|it| it.str_at(&["taskId"])).unwrap_or_default().into())
            }
            "tasks/get" | "tasks/cancel" => Purpose::TaskState,
            _ => Purpose::Other,
        };
        let pending = Pending::new(link, id, purpose, mcp::is_modern(params), live);
        // Over HTTP the answer to any other request streams through unread.
        if link.shared || !matches!(pending.purpose, Purpose::Other) {
            self.ledger.add(&pending);
        }
        Some(pending)
    }

    /// A further round of a call, or its repeat after a redirect, takes over the place and the start of the one before.
    fn open_call(&self, link: &Link, id: &Id, live: Option<Arc<Live>>, params: Option<Json>) -> Arc<OpenCall> {
        let mut call = Call::new(live.as_ref().map(|live| live.run.clone()), 0, params, now());
        let state = params.and_then(|params| params.get("requestState"));
        let retry = state.or(params.and_then(|params| params.get("inputResponses"))).is_some();
        let round = retry.then(|| self.ledger.unpark(&round_key(link, &call, state))).flatten();
        let rounds = u32::from(round.is_some());
        match round.or_else(|| self.ledger.unpark(&repeat_key(link, id, &call))).filter(|earlier| earlier.claim()) {
            Some(it) => (call.seq, call.at, call.rounds) = (it.call.seq, it.call.at, it.call.rounds + rounds),
            None => call.seq = live.as_ref().map_or(0, |live| live.next_seq()),
        }
        OpenCall::new(call, live)
    }

    /// The request is kept, since an answer that crosses the cancellation must still be treated.
    fn cancel(&self, link: &Link, id: &Id) {
        // With no session and no run, another client's request may have this id.
        let Some(pending) = self.ledger.only(&link.scope, id).filter(|it| !link.scope.is_empty() || it.live.is_none())
        else {
            return;
        };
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
