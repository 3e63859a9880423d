//! The runs that this process has seen and that are not yet idle.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};

use crate::engine::Run;
use crate::engine::delivery::Delivery;
use crate::record::Micros;
use crate::record::state::Facts;

pub struct Live {
    pub run: Arc<Run>,
    /// What the run's last record said of it; `None` until it has one.
    pub labels: Mutex<Option<Labels>>,
    pub facts: RwLock<Facts>,
    pub delivery: Mutex<Delivery>,
    calls: AtomicU64,
    /// A run with a call in progress is not idle, however long the call takes.
    open_calls: AtomicUsize,
    seen: AtomicU64,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels {
    pub task: Option<String>,
    pub client: Option<String>,
}

impl Live {
    pub fn new(run: Run, now: Micros) -> Arc<Self> {
        let (facts, delivery, calls, open_calls) = Default::default();
        Arc::new(Self {
            run: Arc::new(run),
            labels: Mutex::new(None),
            facts,
            delivery,
            calls,
            open_calls,
            seen: AtomicU64::new(now),
        })
    }

    pub fn next_seq(&self) -> u64 {
        self.calls.fetch_add(1, Relaxed) + 1
    }

    pub fn has_calls(&self) -> bool {
        self.calls.load(Relaxed) > 0
    }

    pub fn call_began(&self) {
        self.open_calls.fetch_add(1, Relaxed);
    }

    pub fn call_ended(&self, now: Micros) {
        self.seen.fetch_max(now, Relaxed);
        self.open_calls.fetch_sub(1, Relaxed);
    }

    fn is_idle(&self, now: Micros, idle: Micros) -> bool {
        self.open_calls.load(Relaxed) == 0 && now.saturating_sub(self.seen.load(Relaxed)) > idle
    }
}

pub struct Runs {
    live: DashMap<String, Arc<Live>>,
    idle: Micros,
}

impl Runs {
    pub fn new(idle: std::time::Duration) -> Self {
        Self { live: DashMap::new(), idle: idle.as_micros().try_into().unwrap_or(Micros::MAX) }
    }

    pub fn get(&self, key: &str, now: Micros) -> Option<Arc<Live>> {
        let live = self.live.get(key).filter(|live| !live.is_idle(now, self.idle))?;
        live.seen.fetch_max(now, Relaxed);
        Some(live.clone())
    }

    /// The run that `key` names, begun if there is none or the last one went idle.
    pub fn enter(&self, key: &str, now: Micros, begin: impl Fn() -> Run) -> Arc<Live> {
        self.get(key, now).unwrap_or_else(|| {
            let mut live = self.live.entry(key.into()).or_insert_with(|| Live::new(begin(), now));
            if live.is_idle(now, self.idle) {
                *live = Live::new(begin(), now);
            }
            live.clone()
        })
    }

    pub fn insert(&self, run: Run, now: Micros) -> Arc<Live> {
        self.live.entry(run.id.clone()).insert(Live::new(run, now)).clone()
    }

    pub fn expire(&self, now: Micros) {
        self.live.retain(|_, live| !live.is_idle(now, self.idle));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Cell;

    #[test]
    fn a_run_expires_when_idle_but_not_during_a_call() {
        let runs = Runs::new(std::time::Duration::from_micros(10));
        let live =
            runs.enter("a", 0, || Run { id: "a".into(), cell: Cell::Holdout, named_by: "test".into(), unit: None });
        live.call_began();
        runs.expire(100);
        live.call_ended(100);
        runs.expire(110);
        assert_eq!(runs.live.len(), 1);
        runs.expire(111);
        assert!(runs.live.is_empty());
    }
}
