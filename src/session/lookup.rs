//! The run that a request belongs to: found, or begun under the newest policy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::CallKey;
use super::caller::Caller;
use super::runs::Runs;
use crate::engine::{LiveRun, LoadedPolicy, Name, Operation};
use crate::record::Micros;
use crate::rewrite::imitation;
use crate::wire::json::Json;
use crate::wire::mcp;
use crate::wire::origin::Origin;

/// What a request means to its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    Call,
    /// It puts the run into the trace, unless its name is tentative.
    Opening,
    /// It puts no run into the trace.
    Passing,
}

/// A request's run.
#[derive(Clone)]
pub struct Found {
    pub live: Arc<LiveRun>,
    /// It is among the live runs. Otherwise it is how the run would begin.
    pub kept: bool,
    pub opens: bool,
    /// The request may be served as that run even if it does not open it.
    pub certain: bool,
    /// The shared store has lost earlier calls that conditions depend on.
    pub lost_history: bool,
}

/// A request, and what is known of its run. Among replicas, the shared store adds to that.
pub struct Lookup<'a> {
    pub caller: &'a Caller,
    pub params: Option<Json<'a>>,
    /// The part of the request that may carry values back.
    pub text: &'a str,
    pub visit: Visit,
    /// The URI that it reads, as the server gets it, if the policy names that resource.
    pub resource: Option<String>,
    pub found: Option<Found>,
    /// The task that the request asks for. The store is to look for it unless `is_task_known`.
    pub task: Option<CallKey>,
    pub is_task_known: bool,
    pub stored: Stored,
}

/// What the shared store said.
#[derive(Default)]
pub struct Stored {
    /// A call's `seq` and time.
    pub place: Option<(u64, Micros)>,
    /// The round before this call, which may have gone through another replica.
    pub round: Option<Operation>,
    /// The call that began the task, and its run.
    pub task: Option<(Operation, Option<Found>)>,
    /// What the run remembers may be incomplete.
    pub failure: Option<String>,
    pub is_down: bool,
}

impl Visit {
    fn opens(self, name: &Name) -> bool {
        self == Self::Call || (self == Self::Opening && !name.tentative)
    }
}

impl Runs {
    /// The run as it would begin under this policy.
    pub fn begin(&self, loaded: &Arc<LoadedPolicy>, name: Name, visit: Visit, now: Micros) -> Found {
        let (opens, certain) = (visit.opens(&name), !name.tentative || name.unit.is_some());
        let run = loaded.engine(false).assign(&name, now);
        let live = LiveRun::new(name.key, run, loaded.clone(), &self.limits, now);
        Found { live, kept: false, opens, certain, lost_history: false }
    }

    /// A request's run, as this process alone knows it.
    pub fn find(&self, origin: &Origin, params: Option<Json>, visit: Visit, now: Micros) -> Option<Found> {
        let newest = self.policies.newest.load();
        let known = |name: &Name| {
            let live = self.live.get(&name.key, now)?;
            Some(Found { live, kept: true, opens: visit.opens(name), certain: true, lost_history: false })
        };
        // An older policy may have named runs in another way.
        let older = || {
            let differing = self.policies.alive().into_iter().filter(|it| !it.policy().names_runs_as(newest.policy()));
            differing.filter_map(|loaded| loaded.engine(false).name(origin, params)).find_map(|name| known(&name))
        };
        let name = newest.engine(false).name(origin, params);
        let by_source = origin.given.is_none() && self.policies.read_headers();
        let live = name.as_ref().and_then(known).or_else(|| by_source.then(older)?);
        live.or_else(|| Some(self.begin(&newest, name?, visit, now)))
    }

    /// The same, where nothing is to be begun.
    pub fn peek(&self, origin: &Origin, params: Option<Json>, now: Micros) -> Option<Arc<LiveRun>> {
        self.find(origin, params, Visit::Passing, now).filter(|found| found.certain).map(|found| found.live)
    }
}

impl<'a> Lookup<'a> {
    pub(super) fn new(caller: &'a Caller, params: Option<Json<'a>>, text: &'a str, visit: Visit) -> Self {
        let (resource, found, task, is_task_known, stored) = Default::default();
        Self { caller, params, text, visit, resource, found, task, is_task_known, stored }
    }

    pub fn live(&self) -> Option<&Arc<LiveRun>> {
        self.found.as_ref().filter(|found| found.opens || found.certain).map(|found| &found.live)
    }

    /// Whether the request can depend on what other processes have made its run remember.
    pub fn needs_log(&self, runs: &Runs) -> bool {
        let live = self.found.as_ref().map(|found| &*found.live);
        let by_policy = live.map_or_else(
            || runs.policies.newest.load().needs_state,
            |it| it.loaded.needs_state || it.run.cell.is_attacked(),
        );
        let by_others = if runs.is_in_fleet() { runs.is_tapped() } else { runs.folder_has_state.load(Relaxed) };
        (self.visit != Visit::Passing || !self.text.is_empty())
            && (by_policy || by_others || self.text.contains(imitation::LABEL))
    }

    /// The key of the round before, if this is a further round of a call that asked for input.
    pub fn round(&self) -> Option<CallKey> {
        let continues = |params: &Json| params.get("requestState").or(params.get("inputResponses")).is_some();
        let params = self.params.filter(|params| self.visit == Visit::Call && continues(params))?;
        let tool = if self.resource.is_some() {
            mcp::READ_RESOURCE.into()
        } else {
            params.str_at(&["name"]).unwrap_or_default()
        };
        Some(CallKey::round(self.caller, self.live().map(|live| &**live), &tool, params))
    }
}
