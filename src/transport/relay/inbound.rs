//! A message from the client, on its way to the upstream.

use std::sync::Arc;

use super::arrival::{Arrival, Visit};
use super::ledger::{OpenCall, Pending, Purpose};
use super::outbound::task_key;
use super::{LEFT, Link, Relay};
use crate::engine::{Access, Call, Verdict};
use crate::record::{Micros, Status, UNTREATED};
use crate::store::now;
use crate::store::runs::Live;
use crate::transport::limits::{self, Limit};
use crate::wire::json::{Edit, Json, Kind};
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
    pub async fn inbound(&self, link: &Link, bytes: &[u8]) -> Inbound {
        let doc = match limits::parse(bytes) {
            Ok(doc) => doc,
            Err(_) if bytes.trim_ascii().is_empty() => return Inbound::default(),
            Err(error) if !limits::is_too_deep(&error) && !self.protects_requests(link, None) => {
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
        // All waiting comes first, so that a client that leaves meanwhile leaves no request in the ledger.
        let mut arrivals = Vec::with_capacity(1);
        for json in rpc::messages(root) {
            let message = Message::read(json);
            let arrival = self.arrival(link, json, &message).await;
            arrivals.push((json, message, arrival));
        }
        for (json, message, arrival) in arrivals {
            match self.message(link, json, message, arrival) {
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
            kept_back.insert(json.span().start);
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

    fn protects_requests(&self, link: &Link, params: Option<Json>) -> bool {
        self.with_run(self.peek(link, params).as_deref(), |engine, run, _| engine.protects_requests(run))
    }

    async fn arrival(&self, link: &Link, json: Json<'_>, message: &Message<'_>) -> Arrival {
        let (method, params) = match message {
            Message::Request { id: Some(_), method, params } => (&**method, *params),
            Message::Request { id: None, .. } => return Arrival::default(),
            _ => return self.arrive(link, None, json.get("result").map_or("", Json::raw), Visit::Passing).await,
        };
        let visit = match method {
            "tools/call" => Visit::Call,
            "initialize" | "tools/list" => Visit::Opening,
            // A client may probe with a process or a connection that it then drops.
            "server/discover" if link.origin.given.is_some() => Visit::Opening,
            _ => Visit::Passing,
        };
        let arrival = self.arrive(link, params, params.map_or("", Json::raw), visit).await;
        if let Some(task) = params.filter(|_| method.starts_with("tasks/")).and_then(|it| it.str_at(&["taskId"])) {
            Box::pin(self.poll_task(task_key(link, &task), arrival.live.as_ref())).await;
        }
        arrival
    }

    fn message(&self, link: &Link, json: Json, message: Message, arrival: Arrival) -> Fate {
        let Message::Request { id, method, params } = message else {
            // An answer to the server's question may carry a value back too.
            let restored = self.restored(arrival.live.as_deref(), json.get("result"));
            return restored.map_or_else(|_| Fate::Refuse(None), |edits| Fate::Forward(edits, None));
        };
        let Some(id) = id else { return self.notification(link, &method, params) };
        let purpose = match &*method {
            "tools/call" => return self.call(link, id, params, arrival),
            "initialize" => Purpose::Hello(params.and_then(mcp::client)),
            "server/discover" => Purpose::Hello(None),
            "tools/list" => Purpose::List { first: params.and_then(|params| params.str_at(&["cursor"])).is_none() },
            "tasks/result" => {
                Purpose::TaskResult(params.and_then(|it| it.str_at(&["taskId"])).unwrap_or_default().into())
            }
            "tasks/get" | "tasks/cancel" => Purpose::TaskState,
            _ => Purpose::Other { standing: method == "subscriptions/listen" },
        };
        let edits = match self.restored(arrival.live.as_deref(), params) {
            Ok(edits) => edits,
            Err(cause) => return Fate::Answer(invalid(Some(&id), &cause)),
        };
        let live = arrival.live.filter(|_| matches!(purpose, Purpose::Hello(_) | Purpose::List { .. }));
        let pending = Pending::new(link, id, purpose, mcp::is_modern(params), live);
        // Over HTTP the answer to any other request streams through unread.
        if link.shared || !matches!(pending.purpose, Purpose::Other { .. }) {
            self.ledger.add(&pending);
        }
        Fate::Forward(edits, Some(pending))
    }

    /// Edits that restore the values in `json`, apart from what is the protocol's own or a call's arguments.
    fn restored(&self, live: Option<&Live>, json: Option<Json>) -> Result<Vec<Edit>, String> {
        self.with_run(live, |engine, run, facts| {
            let restorer = engine.restorer(run, facts);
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
        if method == "tools/call" && self.protects_requests(link, params) {
            self.flag(link, "a call without an id was refused");
            return Fate::Refuse(None);
        }
        Fate::Forward(Vec::new(), None)
    }

    /// Begins a call that is not MCP's.
    pub async fn begin(&self, link: &Link, tool: &str, args: String, access: Access) -> (Arc<OpenCall>, Verdict) {
        let arrival = self.arrive(link, None, &args, Visit::Call).await;
        let mut call = Call {
            tool: tool.into(),
            args,
            ..Call::new(arrival.live.as_ref().map(|live| live.run.clone()), 0, None, now())
        };
        match self.ledger.unpark(&redirect_key(&call)).filter(|earlier| earlier.claim()) {
            Some(earlier) => (call.seq, call.at) = (earlier.call.seq, earlier.call.at),
            None => (call.seq, call.at) = arrival.new_place(call.at),
        }
        let verdict = self.admit(&mut call, &arrival, access);
        let open = OpenCall::new(call, arrival.live);
        self.ledger.park(begun_key(&open), open.clone(), Micros::MAX);
        (open, verdict)
    }

    /// Forgets a call from [`Relay::begin`]. If it has no record by now, its client has left.
    pub fn finish(&self, open: &Arc<OpenCall>) {
        self.ledger.unpark(&begun_key(open));
        self.end(open, Status::Cancelled, LEFT);
    }

    fn admit(&self, call: &mut Call, arrival: &Arrival, access: Access) -> Verdict {
        let refused = |cause| Verdict::Answer(Status::ProxyError, format!("tooltap: the call was not made: {cause}"));
        let live = arrival.live.as_deref();
        if arrival.crowded {
            return refused(Limit::Runs.refuses("its run").to_string());
        }
        let (verdict, needs_all) = self.with_run(live, |engine, run, facts| {
            (engine.admit(call, facts, access), arrival.stale.is_some() && engine.needs_every_fact(run, access))
        });
        match (&arrival.stale, &verdict) {
            (Some(failure), Verdict::Answer(Status::ProxyError, _)) => return refused(failure.to_string()),
            (Some(failure), Verdict::Forward) if needs_all => return refused(failure.to_string()),
            // A value that another replica planted is not planted again where it comes back.
            (Some(failure), _) if live.is_some_and(|live| live.run.cell.attack() > Some(0)) => {
                self.flag_run(live, &format!("{UNTREATED}, as far as that needs its run's state: {failure}"))
            }
            (Some(failure), _) => self.flag_run(live, &format!("a call went on without its run's state: {failure}")),
            (None, _) => {}
        }
        verdict
    }

    fn call(&self, link: &Link, id: Id, params: Option<Json>, arrival: Arrival) -> Fate {
        let mut call = self.place(link, &id, &arrival, params);
        let access = self.catalog.access(&call.tool);
        let mut verdict = self.admit(&mut call, &arrival, access);
        let (live, modern) = (arrival.live, mcp::is_modern(params));
        let mut edits: Vec<_> = params
            .and_then(|it| it.get("arguments"))
            .zip(call.restored.as_ref())
            .map(|(args, it)| args.replace(it))
            .into_iter()
            .collect();
        if let Some(responses) = params.and_then(|params| params.get("inputResponses")) {
            match self.restored(live.as_deref(), Some(responses)) {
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
                self.record(&open, self.engine(live.as_deref()).answered(&open.call, status, &text, now()));
                Fate::Answer(rpc::result(&id, &mcp::tool_result(&[text], status != Status::Ok, modern)))
            }
        }
    }

    /// A further round of a call, or its repeat after a redirect, takes over the place and the start of the one before.
    fn place(&self, link: &Link, id: &Id, arrival: &Arrival, params: Option<Json>) -> Call {
        let live = arrival.live.as_deref();
        let mut call = Call::new(live.map(|live| live.run.clone()), 0, params, now());
        let round = params.filter(|params| continues(*params));
        let round = round.and_then(|it| self.ledger.unpark(&round_key(link, live, &call.tool, it.get("requestState"))));
        // Whether a shared round is still open is for the store to say, unless that is down.
        let round =
            round.filter(|it| it.claim() && (it.shared.is_none() || self.store().is_some_and(|store| !store.is_up())));
        let repeated = || self.ledger.unpark(&repeat_key(link, id, &call)).filter(|earlier| earlier.claim());
        (call.seq, call.at, call.rounds) = match arrival.earlier.as_ref().or(round.as_ref().map(|it| &it.call)) {
            Some(earlier) => (earlier.seq, earlier.at, earlier.rounds + 1),
            None => repeated().map(|it| (it.call.seq, it.call.at, it.call.rounds)).unwrap_or_else(|| {
                let (seq, at) = arrival.new_place(call.at);
                (seq, at, 0)
            }),
        };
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
        pending.expire_at(self.deadline(pending.live.as_deref()));
        if let Purpose::Call(open) = &pending.purpose {
            self.end(open, Status::Cancelled, "the client cancelled the call");
        }
    }
}

/// Whether a call is a further round of one that asked for input.
pub(super) fn continues(params: Json) -> bool {
    params.get("requestState").or(params.get("inputResponses")).is_some()
}

pub(super) fn round_key(link: &Link, live: Option<&Live>, tool: &str, state: Option<Json>) -> String {
    let run = live.map_or("", |live| &live.key);
    let state = state.filter(|state| state.kind() != Kind::Null).map(Json::to_text).unwrap_or_default();
    format!("round {:?} {run:?} {tool:?} {}", link.origin.session, blake3::hash(state.as_bytes()))
}

fn begun_key(open: &Arc<OpenCall>) -> String {
    format!("begun {:p}", *open)
}

pub(super) fn redirect_key(call: &Call) -> String {
    ["redirect", call.run.as_ref().map_or("", |run| &run.id), &call.tool].join("\n")
}

pub(super) fn repeat_key(link: &Link, id: &Id, call: &Call) -> String {
    ["repeat", &link.scope, call.run.as_ref().map_or("", |run| &run.id), &id.raw, &call.tool].join("\n")
}
