//! The policies in use: the newest, and each older one for as long as a run that began under it lives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::base::clock::micros;
use crate::engine::LoadedPolicy;
use crate::record::Micros;

pub struct Policies {
    pub newest: ArcSwap<LoadedPolicy>,
    /// Oldest first.
    all: Mutex<Vec<Weak<LoadedPolicy>>>,
    /// Replaced ones whose runs the shared store has under other keys, each until the last of those may come back.
    retired: Mutex<Vec<(Arc<LoadedPolicy>, Micros)>>,
    has_sources: AtomicBool,
    has_routes: AtomicBool,
    has_resources: AtomicBool,
}

impl Policies {
    pub(super) fn new(first: Arc<LoadedPolicy>) -> Self {
        let (all, retired, has_sources, has_routes, has_resources) = Default::default();
        let policies = Self { newest: first.clone().into(), all, retired, has_sources, has_routes, has_resources };
        policies.add(first);
        policies
    }

    /// Returns the one to use, which is an earlier one if that does the same.
    pub fn add(&self, new: Arc<LoadedPolicy>) -> Arc<LoadedPolicy> {
        let is_same = |it: &Arc<LoadedPolicy>| {
            (it.setting(), &it.policy().source, &it.ask) == (new.setting(), &new.policy().source, &new.ask)
        };
        if let Some(same) = self.alive().into_iter().find(is_same) {
            return same;
        }
        self.has_sources.fetch_or(new.policy().runs.has_sources(), Relaxed);
        self.has_routes.fetch_or(!new.policy().routes.is_empty(), Relaxed);
        self.has_resources.fetch_or(!new.policy().resources.is_empty(), Relaxed);
        let mut all = self.all.lock();
        all.retain(|loaded| loaded.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Newest first.
    pub fn alive(&self) -> Vec<Arc<LoadedPolicy>> {
        self.all.lock().iter().rev().filter_map(Weak::upgrade).collect()
    }

    /// Gives new runs another policy, and returns the one that they got so far.
    pub fn replace(&self, new: Arc<LoadedPolicy>, is_in_fleet: bool, now: Micros) -> Arc<LoadedPolicy> {
        let old = self.newest.swap(new.clone());
        let (before, after) = (old.policy(), new.policy());
        if is_in_fleet && !(before.name == after.name && before.names_runs_as(after)) {
            self.retired.lock().push((old.clone(), now.saturating_add(micros(before.runs.idle))));
        }
        old
    }

    /// Newest first.
    pub fn retired(&self, now: Micros) -> Vec<Arc<LoadedPolicy>> {
        let mut retired = self.retired.lock();
        retired.retain(|(_, until)| *until > now);
        retired.iter().rev().map(|(loaded, _)| loaded.clone()).collect()
    }

    /// Whether a request's headers can name its run, under some policy that there has been.
    pub fn read_headers(&self) -> bool {
        self.has_sources.load(Relaxed)
    }

    pub fn have_resources(&self) -> bool {
        self.has_resources.load(Relaxed)
    }

    pub fn have_routes(&self) -> bool {
        self.has_routes.load(Relaxed)
    }
}
