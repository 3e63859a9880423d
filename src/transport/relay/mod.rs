//! What every transport does with a message: find its run, hand it to the engine, and carry out the effects.

mod arrival;
mod calls;
mod catalog;
mod editions;
mod effects;
mod fleet;
mod history;
mod inbound;
mod ledger;
mod lists;
mod outbound;
mod parking;
mod pause;
mod recall;
mod unanswered;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use editions::Editions;
use ledger::Ledger;

use super::mirror::Mirrors;
use crate::base::clock::{micros, now};
use crate::engine::{Engine, Run, RunState};
use crate::policy::Policy;
use crate::record::Micros;
use crate::record::state::Facts;
use crate::store::remainders::Remainders;
use crate::store::runs::{LiveRun, Runs};
use crate::store::write::Writer;
use crate::wire::origin::Origin;

pub use arrival::Arrival;
pub use catalog::Catalog;
pub use effects::Unkept;
pub use fleet::Fleet;
pub use inbound::{Forward, Inbound};
pub use ledger::{OpenCall, Pending, Purpose};
pub use outbound::Outbound;
pub use unanswered::{LEFT, LINGERS_AFTER};

const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Relay {
    pub catalog: Catalog,
    pub trace: Writer,
    /// The model has answered some request, so a bad request is no longer a sign of a wrong set-up.
    pub model_answered: AtomicBool,
    editions: Editions,
    switch: pause::Switch,
    fleet: Option<Fleet>,
    /// There is a model tap, so runs remember what they were given.
    tapped: AtomicBool,
    runs: Runs,
    /// What calls that belong to no run have been shown.
    unassigned: RunState,
    remainders: Remainders,
    ledger: Ledger,
    lists: lists::Lists,
}

/// One way between a client and the upstream: an HTTP exchange, or a stdio process.
pub struct Link {
    pub origin: Origin,
    /// Links that may speak of each other's requests share a scope: a session, or else a run.
    pub scope: Arc<str>,
    /// A stream that resumes another takes its number.
    pub number: u64,
    /// Answers to requests of any link in the scope may arrive here.
    pub shared: bool,
    /// Over HTTP, the headers that mirror the request.
    pub mirrors: Option<Mirrors>,
    /// The client has left, so nothing more reaches it.
    pub gone: AtomicBool,
}

impl Link {
    pub fn new(origin: Origin, scope: &str) -> Self {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        Self {
            origin,
            scope: scope.into(),
            number: LINKS.fetch_add(1, Ordering::Relaxed),
            shared: false,
            mirrors: None,
            gone: false.into(),
        }
    }
}

impl Relay {
    pub async fn start(engine: Engine, trace: Writer, fleet: Option<Fleet>, tapped: bool) -> anyhow::Result<Arc<Self>> {
        let (catalog, model_answered, runs, unassigned, remainders, ledger, lists) = Default::default();
        let (editions, switch, tapped) = (Editions::new(engine)?, pause::Switch::new(trace.folder()), tapped.into());
        let relay = Self {
            catalog,
            trace,
            model_answered,
            editions,
            switch,
            fleet,
            tapped,
            runs,
            unassigned,
            remainders,
            ledger,
            lists,
        };
        let relay = Arc::new(relay);
        relay.join_fleet().await?;
        relay.every(SWEEP_EVERY, |relay| async move { relay.sweep().await });
        relay.every(pause::LOOK_EVERY, |relay| async move { relay.switch.look() });
        relay.every(LINGERS_AFTER, |relay| async move { relay.note_lingering() });
        Ok(relay)
    }

    /// Does a chore for as long as there is a relay.
    fn every<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, period: Duration, chore: fn(Arc<Self>) -> F) {
        let weak = Arc::downgrade(self);
        tokio::spawn(async move {
            while let ((), Some(relay)) = (tokio::time::sleep(period).await, weak.upgrade()) {
                chore(relay).await;
            }
        });
    }

    async fn sweep(self: Arc<Self>) {
        self.runs.expire(now()).iter().for_each(|busy| self.report(busy));
        self.remainders.expire(now());
        for open in self.ledger.expire(now()) {
            if !self.goes_on_elsewhere(&open).await {
                self.settle(&open).await;
                self.give_up(&open);
            }
        }
    }

    /// The policy that new runs get.
    pub fn policy(&self) -> Arc<Policy> {
        self.editions.current().policy().clone()
    }

    /// The engine of the policy that a run began with, or of the newest for no run.
    pub fn engine(&self, live: Option<&LiveRun>) -> Arc<Engine> {
        match live {
            Some(live) => live.edition.engine(self.is_paused()).clone(),
            None => self.editions.current().engine(self.is_paused()).clone(),
        }
    }

    fn state<'a>(&'a self, live: Option<&'a LiveRun>) -> &'a RunState {
        live.map_or(&self.unassigned, |live| &live.state)
    }

    /// Lends out a run's engine, and what the run remembers.
    pub fn with_run<T>(&self, live: Option<&LiveRun>, read: impl FnOnce(&Engine, Option<&Run>, &Facts) -> T) -> T {
        let facts = self.state(live).facts.read_recursive();
        match live {
            Some(live) => read(live.edition.engine(self.is_paused()), Some(&live.run), &facts),
            None => read(self.editions.current().engine(self.is_paused()), None, &facts),
        }
    }

    pub fn live_runs(&self) -> usize {
        self.runs.count()
    }

    /// Whether some client is waiting for the result of a call.
    pub fn has_open_calls(&self) -> bool {
        self.ledger.has_open_calls()
    }

    /// Notes that a stream of `link` can be resumed from this event.
    pub fn resumable(&self, link: &Link, event: &str) {
        self.ledger.note_event(link, event);
    }

    /// The number of the link whose stream had this event.
    pub fn resumed(&self, scope: &str, event: &str) -> Option<u64> {
        self.ledger.find_event(scope, event)
    }

    /// A legacy client says who it is once, which may be before anything names its run.
    pub fn introduce(&self, scope: &str, client: Option<String>) {
        if self.reads_headers() {
            self.ledger.set_client(scope, client, self.deadline(None));
        }
    }

    /// Records every call that is still open, but for those that another replica can take over. `clients_left` says that
    /// nobody would have come back for one.
    pub async fn stop(&self, clients_left: bool) {
        for open in self.ledger.drain().iter().filter(|open| open.shared.is_none()) {
            if clients_left { self.give_up(open) } else { self.cut_short(open) }
        }
        self.trace.close().await;
    }

    /// When a run that has no further call is over.
    fn deadline(&self, live: Option<&LiveRun>) -> Micros {
        now().saturating_add(micros(self.engine(live).policy.runs.idle))
    }
}
