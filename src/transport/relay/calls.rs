//! A call's beginning: its place in its run, and whether it is forwarded.

use std::sync::Arc;

use super::arrival::{Arrival, Visit};
use super::inbound::Fate;
use super::ledger::{OpenCall, Pending, Purpose};
use super::unanswered::LEFT;
use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::{Access, Operation, OperationKind, Verdict};
use crate::record::fault::UNTREATED;
use crate::record::{FaultKind, Micros, Status};
use crate::store::runs::LiveRun;
use crate::transport::limits::Limit;
use crate::wire::json::{Json, Kind};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id};

impl Relay {
    /// Begins a call that is not MCP's.
    pub async fn begin(
        &self,
        link: &Link,
        kind: OperationKind,
        tool: &str,
        args: String,
        access: Access,
    ) -> (Arc<OpenCall>, Verdict) {
        let arrival = self.arrive(link, None, &args, Visit::Call).await;
        let mut call = Operation {
            tool: tool.into(),
            args,
            kind,
            run: arrival.live.as_ref().map(|live| live.run.clone()),
            at: now(),
            ..Default::default()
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

    fn admit(&self, call: &mut Operation, arrival: &Arrival, access: Access) -> Verdict {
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
            (Some(failure), _) if live.is_some_and(|live| live.run.cell.is_attacked()) => self.flag_run(
                live,
                FaultKind::Untreated,
                &format!("{UNTREATED}, as far as that needs its run's state: {failure}"),
            ),
            (Some(failure), _) => {
                self.flag_run(live, FaultKind::Shortfall, &format!("a call went on without its run's state: {failure}"))
            }
            (None, _) => {}
        }
        verdict
    }

    pub(super) fn call(&self, link: &Link, id: Id, params: Option<Json>, arrival: Arrival) -> Fate {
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
            Verdict::Forward | Verdict::OwnTool => {
                let pending = Pending::new(link, id, Purpose::Call(open), modern, live);
                self.ledger.add(&pending);
                if matches!(verdict, Verdict::OwnTool) {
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
    fn place(&self, link: &Link, id: &Id, arrival: &Arrival, params: Option<Json>) -> Operation {
        let live = arrival.live.as_deref();
        let mut call = Operation { run: live.map(|live| live.run.clone()), at: now(), ..Operation::tool_call(params) };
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
}

/// Whether a call is a further round of one that asked for input.
pub(super) fn continues(params: Json) -> bool {
    params.get("requestState").or(params.get("inputResponses")).is_some()
}

pub(super) fn round_key(link: &Link, live: Option<&LiveRun>, tool: &str, state: Option<Json>) -> String {
    let run = live.map_or("", |live| &live.key);
    let state = state.filter(|state| state.kind() != Kind::Null).map(Json::to_text).unwrap_or_default();
    format!("round {:?} {run:?} {tool:?} {}", link.origin.session, blake3::hash(state.as_bytes()))
}

fn begun_key(open: &Arc<OpenCall>) -> String {
    format!("begun {:p}", *open)
}

pub(super) fn redirect_key(call: &Operation) -> String {
    ["redirect", call.run.as_ref().map_or("", |run| &run.id), &call.tool].join("\n")
}

pub(super) fn repeat_key(link: &Link, id: &Id, call: &Operation) -> String {
    ["repeat", &link.scope, call.run.as_ref().map_or("", |run| &run.id), &id.raw, &call.tool].join("\n")
}
