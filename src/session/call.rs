//! A call that has no record yet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::caller::{Caller, Scope};
use crate::base::limits::{Limits, Reservation};
use crate::engine::{LiveRun, Operation};
use crate::record::{Micros, Status};
use crate::wire::json::{Json, Kind};
use crate::wire::rpc::Id;

/// It gets one record, however many times and ways its result arrives.
pub struct OpenCall {
    pub call: Operation,
    pub live: Option<Arc<LiveRun>>,
    /// The key under which the shared store has it, so that any replica may end it. It then does not keep its run from going
    /// idle, since it may be over without this process hearing of that.
    pub shared: Option<CallKey>,
    pub(super) number: u64,
    /// The trace says that it has begun.
    pub(super) noted: AtomicBool,
    pub(super) fate: Mutex<Fate>,
    settled: AtomicBool,
    /// For its arguments, which a task holds long after its request. It ends when the call is settled.
    reservation: Mutex<Reservation>,
}

/// How a call ends if nothing more happens to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stopped,
    Left,
    Unanswered,
    NotResumed,
    NotRepeated,
    NoInput,
    NotFetched,
    TaskFailed,
}

impl Fate {
    pub fn ending(self) -> (Status, &'static str) {
        match self {
            Self::Stopped => (Status::ProxyError, "tooltap stopped during the call"),
            Self::Left => (Status::Cancelled, "the client left during the call"),
            Self::Unanswered => (Status::UpstreamError, "the upstream accepted the call and never answered"),
            Self::NotResumed => (Status::UpstreamError, "the upstream ended its stream, and it was not resumed"),
            Self::NotRepeated => {
                (Status::UpstreamError, "the upstream redirected the call, and the client did not follow")
            }
            Self::NoInput => (Status::Cancelled, "the client gave no further input"),
            Self::NotFetched => (Status::Cancelled, "the client did not fetch the task's result"),
            Self::TaskFailed => (Status::ToolError, "the task failed"),
        }
    }
}

impl OpenCall {
    pub(super) fn new(
        call: Operation,
        live: Option<Arc<LiveRun>>,
        shared: Option<CallKey>,
        limits: &Arc<Limits>,
    ) -> Arc<Self> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        live.iter().filter(|_| shared.is_none()).for_each(|live| live.call_began());
        let reservation = Reservation::taken(limits, Self::size_of(&call)).into();
        let (number, fate, (noted, settled)) = (CALLS.fetch_add(1, Relaxed), Fate::Stopped.into(), Default::default());
        Arc::new(Self { call, live, shared, number, noted, fate, settled, reservation })
    }

    /// The bytes that its arguments take.
    pub(super) fn size_of(call: &Operation) -> usize {
        call.args.len() + call.restored.as_ref().map_or(0, String::len)
    }

    /// Takes the right to record it. True for the first caller only.
    pub(super) fn claim(&self, now: Micros) -> bool {
        let first = !self.settled.swap(true, Relaxed);
        *self.reservation.lock() = Reservation::default();
        self.live.iter().filter(|_| first && self.shared.is_none()).for_each(|live| live.call_ended(now));
        first
    }

    pub fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }
}

/// How a call is found again while no request stands for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallKey {
    Task {
        session: Option<String>,
        id: String,
    },
    /// It asked for input. `state` is a digest of what the client is to send back with that.
    Round {
        session: Option<String>,
        run: String,
        tool: String,
        state: blake3::Hash,
    },
    /// The client is to repeat it. A call of MCP has its request's scope and id.
    Redirected {
        run: Option<String>,
        tool: String,
        request: Option<(Scope, String)>,
    },
    /// A plain HTTP call that is under way, or a call that waits for the store, by its number.
    InHand(u64),
}

impl CallKey {
    pub(super) fn task(caller: &Caller, id: &str) -> Self {
        Self::Task { session: caller.origin.session.clone(), id: id.into() }
    }

    /// `holder` is the result that asked for input, or the parameters that give it.
    pub(super) fn round(caller: &Caller, live: Option<&LiveRun>, tool: &str, holder: Json) -> Self {
        let state = holder.get("requestState").filter(|state| state.kind() != Kind::Null).map(Json::to_text);
        let (session, run) = (caller.origin.session.clone(), live.map(|live| live.key.clone()).unwrap_or_default());
        Self::Round { session, run, tool: tool.into(), state: blake3::hash(state.unwrap_or_default().as_bytes()) }
    }

    pub(super) fn redirected(call: &Operation, request: Option<(&Scope, &Id)>) -> Self {
        let request = request.map(|(scope, id)| (scope.clone(), id.raw.clone()));
        Self::Redirected { run: call.run.as_ref().map(|run| run.id.clone()), tool: call.tool.clone(), request }
    }

    /// Every release spells a task's and a round's alike. No other kind is shared.
    pub fn in_store(&self, server: Option<&str>) -> String {
        let key = match self {
            Self::Task { session, id } => format!("task {session:?} {id}"),
            Self::Round { session, run, tool, state } => format!("round {session:?} {run:?} {tool:?} {state}"),
            Self::Redirected { .. } | Self::InHand(_) => format!("{self:?}"),
        };
        server.map(|server| format!("{server} {key}")).unwrap_or(key)
    }
}
