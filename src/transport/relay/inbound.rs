//! A message from the client, on its way to the upstream.

use std::sync::Arc;

use super::arrival::{Arrival, Visit};
use super::ledger::{Pending, Purpose};
use super::outbound::task_key;
use super::{Link, Relay};
use crate::record::{FaultKind, Status};
use crate::store::runs::LiveRun;
use crate::transport::limits;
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
pub(super) enum Fate {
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
                self.flag(link, FaultKind::Incomplete, "a request that is not valid JSON was relayed unread");
                return Inbound::default();
            }
            Err(error) => return self.refuse(link, bytes, &error.to_string()),
        };
        let (root, mut inbound) =
            (doc.root(), Inbound { batch: doc.root().kind() == Kind::Array, ..Default::default() });
        if let Some(key) = rpc::messages(root).find_map(rpc::ambiguous_key) {
            let cause =
                format!("the key `{key}` is repeated or in another letter case, which servers read differently");
            self.flag_refusal(link, &cause);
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
        self.flag_refusal(link, cause);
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
            "subscriptions/listen" => {
                let asked = params.and_then(|params| params.at(&["notifications", "toolsListChanged"]));
                Purpose::Other { standing: true, hears_list_changes: asked.is_some_and(Json::is_true) }
            }
            _ => Purpose::Other { standing: false, hears_list_changes: false },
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
    pub(super) fn restored(&self, live: Option<&LiveRun>, json: Option<Json>) -> Result<Vec<Edit>, String> {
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
            self.flag_refusal(link, "it is a call without an id");
            return Fate::Refuse(None);
        }
        Fate::Forward(Vec::new(), None)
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
