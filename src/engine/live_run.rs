//! The runs that this process has seen and that are not yet idle.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::loaded::LoadedPolicy;
use super::run::Run;
use super::run_state::RunState;
use crate::base::clock::micros;
use crate::base::limits::Limits;
use crate::record::Micros;

pub struct LiveRun {
    /// What names it in requests. With `split_on_idle` that is not its id.
    pub key: String,
    pub run: Arc<Run>,
    pub loaded: Arc<LoadedPolicy>,
    /// What the run's last record said of it; `None` until it has one.
    pub labels: Mutex<Option<Labels>>,
    pub state: RunState,
    /// Digests of the pages of each server's tool list that the trace last got for the run.
    pub listed: Mutex<BTreeMap<Option<Arc<str>>, Vec<blake3::Hash>>>,
    /// The servers whose clients know that an attack has changed the list.
    pub told_of_change: Mutex<Vec<Option<Arc<str>>>>,
    /// The trace says that the run met a pause.
    pub paused: AtomicBool,
    /// When the shared store last heard of the run from this process; 0 if it never has.
    pub reported: AtomicU64,
    /// Changes when the shared store may have lost some of the run; 0 if it was never asked. The call that stores the run again holds it.
    pub born: futures_util::lock::Mutex<Micros>,
    calls: AtomicU64,
    /// A run with a call in progress is not idle, however long the call takes.
    open_calls: AtomicUsize,
    seen: AtomicU64,
    idle: Micros,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels {
    pub task: Option<String>,
    pub client: Option<String>,
}

impl LiveRun {
    pub fn new(key: String, run: Run, loaded: Arc<LoadedPolicy>, limits: &Arc<Limits>, now: Micros) -> Arc<Self> {
        let (labels, listed, told_of_change, paused, reported, born, calls, open_calls) = Default::default();
        let (run, state, seen) = (Arc::new(run), RunState::new(limits.clone()), AtomicU64::new(now));
        let idle = micros(loaded.policy().runs.idle);
        Arc::new(Self {
            key,
            run,
            loaded,
            labels,
            state,
            listed,
            told_of_change,
            paused,
            reported,
            born,
            calls,
            open_calls,
            seen,
            idle,
        })
    }

    pub fn next_seq(&self) -> u64 {
        self.calls.fetch_add(1, Relaxed) + 1
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// The shared store gave a call this `seq`.
    pub fn counted(&self, seq: u64) {
        self.calls.fetch_max(seq, Relaxed);
    }

    pub fn call_began(&self) {
        self.open_calls.fetch_add(1, Relaxed);
    }

    pub fn call_ended(&self, now: Micros) {
        self.seen.fetch_max(now, Relaxed);
        self.open_calls.fetch_sub(1, Relaxed);
    }

    fn is_busy(&self) -> bool {
        self.open_calls.load(Relaxed) > 0
    }

    fn is_idle(&self, now: Micros) -> bool {
        !self.is_busy() && now.saturating_sub(self.seen.load(Relaxed)) > self.idle
    }

    /// Whether so much of the idle time has passed since it was [`LiveRun::reported`] that it is to be again.
    pub fn is_due(&self, now: Micros) -> bool {
        now.saturating_sub(self.reported.load(Relaxed)) > self.idle / 4
    }
}

#[derive(Default)]
pub struct LiveRuns {
    live: DashMap<String, Arc<LiveRun>, foldhash::fast::RandomState>,
    /// The map's own count takes every lock.
    count: AtomicUsize,
}

impl LiveRuns {
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn get(&self, key: &str, now: Micros) -> Option<Arc<LiveRun>> {
        let live = self.live.get(key).filter(|live| !live.is_idle(now))?;
        live.seen.fetch_max(now, Relaxed);
        Some(live.clone())
    }

    /// Keeps `new`, unless its key has a run that is not idle and that `stands`. Returns the one that the key then has.
    pub fn keep(&self, new: Arc<LiveRun>, now: Micros, stands: impl FnOnce(&LiveRun) -> bool) -> Arc<LiveRun> {
        let mut live = self.live.entry(new.key.clone()).or_insert_with(|| {
            self.count.fetch_add(1, Relaxed);
            new.clone()
        });
        if live.is_idle(now) || !stands(&live) {
            *live = new;
        }
        live.clone()
    }

    /// Forgets the runs that are idle, and returns those that a long call keeps from being so.
    pub fn expire(&self, now: Micros) -> Vec<Arc<LiveRun>> {
        let mut busy = Vec::new();
        self.live.retain(|_, live| {
            let idle = live.is_idle(now);
            self.count.fetch_sub(idle.into(), Relaxed);
            busy.extend(Some(&*live).filter(|live| live.is_busy() && live.is_due(now)).cloned());
            !idle
        });
        busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Cell, Engine};

    #[test]
    fn a_run_expires_when_idle_but_not_during_a_call() {
        const SECOND: Micros = 1_000_000;
        let loaded = LoadedPolicy::new(Engine::offline(crate::rewrite::rules::policy("runs.idle = '10s'").into()));
        let run = Run { id: "a".into(), cell: Cell::Holdout, named_by: "test".into(), unit: None };
        let runs = LiveRuns::default();
        let live = runs.keep(LiveRun::new("a".into(), run, loaded, &Arc::default(), 0), 0, |_| true);
        live.call_began();
        assert_eq!(runs.expire(100 * SECOND).len(), 1);
        live.call_ended(100 * SECOND);
        runs.expire(110 * SECOND);
        assert_eq!(runs.count(), 1);
        runs.expire(111 * SECOND);
        assert!(runs.live.is_empty() && runs.count() == 0);
    }
}
