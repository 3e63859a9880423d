//! The policies in use: the newest, and each older one for as long as a run that began under it lives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use anyhow::Result;
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::Relay;
use super::recall::Model;
use crate::base::clock::{micros, now};
use crate::engine::{Engine, LoadedPolicy, Pins};
use crate::policy::Policy;
use crate::record::Micros;

/// With the model of its `tooltap_ask`.
type Loaded = (Weak<LoadedPolicy>, Option<Arc<Model>>);

pub struct Editions {
    current: ArcSwap<LoadedPolicy>,
    /// Oldest first.
    all: Mutex<Vec<Loaded>>,
    /// Replaced ones whose runs the shared store has under other keys, each until the last of those may come back.
    retired: Mutex<Vec<(Arc<LoadedPolicy>, Micros)>>,
    /// Some policy has named runs by a source of its own.
    has_sources: AtomicBool,
    /// Some policy has had routes.
    has_routes: AtomicBool,
}

fn model(policy: &Policy) -> Result<Option<Arc<Model>>> {
    Ok(policy.remainders.ask.as_ref().map(Model::new).transpose()?.map(Arc::new))
}

impl Editions {
    pub fn new(engine: Engine) -> Result<Self> {
        let (model, edition) = (model(&engine.policy)?, LoadedPolicy::new(engine));
        let (all, retired, has_sources, has_routes) = Default::default();
        let editions = Self { current: edition.clone().into(), all, retired, has_sources, has_routes };
        editions.add(&edition, model);
        Ok(editions)
    }

    fn add(&self, edition: &Arc<LoadedPolicy>, model: Option<Arc<Model>>) {
        self.has_sources.fetch_or(edition.policy().runs.has_sources(), Relaxed);
        self.has_routes.fetch_or(!edition.policy().routes.is_empty(), Relaxed);
        let mut all = self.all.lock();
        all.retain(|(edition, _)| edition.strong_count() > 0);
        all.push((Arc::downgrade(edition), model));
    }

    pub fn current(&self) -> Guard<Arc<LoadedPolicy>> {
        self.current.load()
    }

    /// Newest first.
    pub fn alive(&self) -> Vec<Arc<LoadedPolicy>> {
        self.all.lock().iter().rev().filter_map(|(edition, _)| edition.upgrade()).collect()
    }

    pub fn retired(&self, now: Micros) -> Vec<Arc<LoadedPolicy>> {
        let mut retired = self.retired.lock();
        retired.retain(|(_, until)| *until > now);
        retired.iter().rev().map(|(edition, _)| edition.clone()).collect()
    }

    /// For the runs that another process began under `policy`. Such a policy is not this operator's file, so it is not
    /// asked where to send a question, or which variable holds the key: the newest is.
    pub fn adopt(&self, policy: Policy) -> Arc<LoadedPolicy> {
        let current = self.current();
        let edition = current.under(policy);
        self.add(&edition, self.model(&current));
        edition
    }

    pub fn model(&self, of: &Arc<LoadedPolicy>) -> Option<Arc<Model>> {
        self.all.lock().iter().find(|(edition, _)| edition.as_ptr() == Arc::as_ptr(of))?.1.clone()
    }
}

impl Relay {
    /// Gives new runs another policy. On an error nothing has changed.
    pub async fn reload(&self, policy: Policy, pins: Pins) -> Result<()> {
        let model = model(&policy)?;
        let new = LoadedPolicy::new(self.editions.current().engine(false).under(policy, pins));
        let known = self.editions.alive().into_iter().find(|edition| edition.setting() == new.setting());
        let edition = known.filter(|_| model.is_none()).unwrap_or_else(|| {
            self.editions.add(&new, model);
            new
        });
        // A store that is down must not keep an operator from changing the policy.
        let _ = self.announce().await;
        let old = self.editions.current.swap(edition.clone());
        self.note_reload(old.engine(false), edition.engine(false));
        if self.fleet.is_some()
            && !(old.policy().name == edition.policy().name && old.policy().names_runs_as(edition.policy()))
        {
            let until = now().saturating_add(micros(old.policy().runs.idle));
            self.editions.retired.lock().push((old, until));
        }
        Ok(())
    }

    pub fn has_routes(&self) -> bool {
        self.editions.has_routes.load(Relaxed)
    }

    /// Whether a request's headers can name its run.
    pub fn reads_headers(&self) -> bool {
        self.editions.has_sources.load(Relaxed)
    }
}
