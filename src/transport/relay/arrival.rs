//! The run that a request belongs to: found, or begun under the newest policy.

use std::sync::Arc;

use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::{LoadedPolicy, Name, Operation, Run, TRIAL};
use crate::record::{self, FaultKind, Micros, Record};
use crate::store::runs::{Labels, LiveRun};
use crate::store::valkey::Failure;
use crate::transport::limits::limits;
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

#[derive(Default)]
pub struct Arrival {
    pub live: Option<Arc<LiveRun>>,
    /// A call's `seq` and time, if the shared store gave them.
    pub(super) place: Option<(u64, Micros)>,
    /// The round before this call, which may have gone through another replica.
    pub(super) earlier: Option<Operation>,
    /// There is no room to keep the run.
    pub(super) crowded: bool,
    /// What the run remembers may be incomplete.
    pub(super) stale: Option<Failure>,
}

/// A request's run as this process alone knows it.
pub(super) struct Found {
    pub live: Arc<LiveRun>,
    /// It is among the live runs. Otherwise it is how the run would begin.
    pub kept: bool,
    pub opens: bool,
    /// The request may be served as that run even if it does not open it.
    pub certain: bool,
}

impl Visit {
    fn opens(self, name: &Name) -> bool {
        self == Self::Call || (self == Self::Opening && !name.tentative)
    }
}

impl Found {
    /// The run as it would begin under this edition.
    pub fn begun(edition: &Arc<LoadedPolicy>, name: Name, visit: Visit) -> Self {
        let (opens, certain, now) = (visit.opens(&name), !name.tentative || name.unit.is_some(), now());
        let run = edition.engine(false).assign(&name, now);
        Self { live: LiveRun::new(name.key, run, edition.clone(), now), kept: false, opens, certain }
    }
}

impl Arrival {
    /// The `seq` and the time of a call that is not the repeat of another.
    pub(super) fn new_place(&self, now: Micros) -> (u64, Micros) {
        self.place.unwrap_or_else(|| (self.live.as_deref().map_or(0, LiveRun::next_seq), now))
    }
}

impl Relay {
    pub(super) fn find(&self, origin: &Origin, params: Option<Json>, visit: Visit) -> Option<Found> {
        let (current, now) = (self.editions.current(), now());
        let known = |name: &Name| {
            Some(Found { live: self.runs.get(&name.key, now)?, kept: true, opens: visit.opens(name), certain: true })
        };
        let name = current.engine(false).name(origin, params);
        // An older policy may have named runs in another way.
        let older = || {
            let differing = self.editions.alive().into_iter().filter(|it| !it.policy().names_runs_as(current.policy()));
            differing.filter_map(|edition| edition.engine(false).name(origin, params)).find_map(|name| known(&name))
        };
        let by_source = origin.given.is_none() && self.reads_headers();
        name.as_ref()
            .and_then(known)
            .or_else(|| by_source.then(older)?)
            .or_else(|| Some(Found::begun(&current, name?, visit)))
    }

    /// The run of a request, as far as this process knows it. Nothing is begun, and no store is asked.
    pub fn peek(&self, link: &Link, params: Option<Json>) -> Option<Arc<LiveRun>> {
        self.find(&link.origin, params, Visit::Passing).filter(|found| found.certain).map(|found| found.live)
    }

    /// The run of a request, with all that it remembers. `text` is the part that may carry values back.
    pub(super) async fn arrive(&self, link: &Link, params: Option<Json<'_>>, text: &str, visit: Visit) -> Arrival {
        let (mut found, mut arrival) = (self.find(&link.origin, params, visit), Arrival::default());
        if let Some(fleet) = &self.fleet {
            arrival = Box::pin(self.consult(fleet, link, params, text, visit, &mut found)).await;
        }
        let Some(Found { mut live, kept, opens, .. }) = found.filter(|it| it.opens || it.certain) else {
            return arrival;
        };
        if opens && !kept {
            arrival.crowded = self.runs.count() >= limits().runs;
            if !arrival.crowded {
                live = self.runs.keep(live, now(), |_| true);
            }
        }
        if opens {
            self.report(&live);
            self.label(link, params, &live);
        }
        Arrival { live: Some(live), ..arrival }
    }

    /// Writes the run's record, if it has none or more is now known.
    fn label(&self, link: &Link, params: Option<Json>, live: &LiveRun) {
        let mut known = live.labels.lock();
        let (lacks_task, lacks_client) =
            known.as_ref().map_or((true, true), |it| (it.task.is_none(), it.client.is_none()));
        let task = link.origin.task.as_ref().filter(|_| lacks_task).cloned();
        let introduced = || self.reads_headers().then(|| self.ledger.client(&link.scope))?;
        let client = lacks_client.then(|| params.and_then(mcp::client).or_else(introduced)).flatten();
        if known.is_none() || task.is_some() || client.is_some() {
            let old = known.take().unwrap_or_default();
            let labels = known.insert(Labels { task: old.task.or(task), client: old.client.or(client) });
            // A trial has written its run's record, and gives the client in the outcome.
            if live.run.named_by != TRIAL {
                self.trace.write(&Record::Run(Box::new(run_record(live, labels))));
            }
        }
    }

    /// The run of a request that is no call, and whose `text` is to be restored.
    pub async fn pass_through(&self, link: &Link, text: &str) -> Option<Arc<LiveRun>> {
        self.arrive(link, None, text, Visit::Passing).await.live
    }

    /// The run of a request to the model. It enters the trace though it may never make a call.
    pub async fn open_run(&self, link: &Link) -> Option<Arc<LiveRun>> {
        let Arrival { live, stale, .. } = self.arrive(link, None, "", Visit::Opening).await;
        if let Some(failure) = stale {
            self.flag_run(live.as_deref(), FaultKind::Shortfall, &format!("delivery was not checked: {failure}"));
        }
        live
    }

    /// The id and the experiment of the live run that has this key.
    pub async fn identify(&self, key: &str) -> Option<(String, String)> {
        self.pass_through(&Link::new(Origin { given: Some((key.into(), "outcome")), ..Default::default() }, ""), key)
            .await;
        self.runs.get(key, now()).map(|live| (live.run.id.clone(), live.edition.policy().name.clone()))
    }

    /// Begins a trial's run in the cell that it is given. It does not go idle until the caller ends its call.
    pub fn register(&self, run: Run, task: &str, agent: Option<String>) -> Arc<LiveRun> {
        let live = LiveRun::new(run.id.clone(), run, self.editions.current().clone(), now());
        live.call_began();
        let record = run_record(&live, live.labels.lock().insert(Labels { task: Some(task.into()), client: None }));
        self.trace.write(&Record::Run(Box::new(record::Run { agent, ..record })));
        self.runs.keep(live, now(), |_| false)
    }
}

fn run_record(live: &LiveRun, Labels { task, client }: &Labels) -> record::Run {
    live.edition.engine(false).run_record(&live.run, task.clone(), client.clone(), now())
}
