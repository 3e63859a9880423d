//! The tool lists that clients hold, which a reload may leave out of date.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::catalog::Catalog;
use crate::engine::{Cell, Engine, Operation};
use crate::policy::{Policy, Source};
use crate::wire::json::Doc;
use crate::wire::origin::Origin;

/// Of the sessions that were given a list, at least this many of the latest are remembered.
const LEAST_SESSIONS: usize = 32_768;

#[derive(Default)]
pub struct HeldLists {
    held: Mutex<IndexMap<Holder, Held>>,
    /// Some reload has changed the list. Until then, no client can hold an old one.
    has_changed: AtomicBool,
    /// The warnings of names that match nothing, which the log gets once each.
    pub(super) warned: Mutex<HashSet<String>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Holder {
    Session(blake3::Hash),
    /// Every client that has no session, and names its runs only on calls. They cannot be told apart.
    Anonymous,
}

/// The list that a client was last given.
struct Held {
    /// Its schemas admit what these make of results.
    policies: Vec<Arc<Policy>>,
    /// The client has yet to be told to list again.
    is_outdated: bool,
}

impl Holder {
    fn of(origin: &Origin) -> Self {
        origin.session.as_ref().map_or(Self::Anonymous, |session| Self::Session(blake3::hash(session.as_bytes())))
    }
}

impl HeldLists {
    pub(super) fn note_given(&self, origin: &Origin, policies: Vec<Arc<Policy>>) {
        let mut held = self.held.lock();
        held.insert(Holder::of(origin), Held { policies, is_outdated: false });
        if held.len() > 2 * LEAST_SESSIONS {
            held.drain(..LEAST_SESSIONS);
        }
    }

    pub(super) fn note_change(&self) {
        self.has_changed.store(true, Relaxed);
        self.held.lock().values_mut().for_each(|held| held.is_outdated = true);
    }

    /// Whether the client holds an old list and has not been told. The caller is to tell it.
    pub fn takes_change(&self, origin: &Origin) -> bool {
        self.has_changed.load(Relaxed)
            && (origin.session.is_some() || origin.given.is_none())
            && self.held.lock().get_mut(&Holder::of(origin)).is_some_and(|held| {
                // Telling one anonymous client tells no other.
                let stays = held.is_outdated && origin.session.is_none();
                std::mem::replace(&mut held.is_outdated, stays)
            })
    }

    /// Whether the client may reject a treated result of this call, since its list is from before a reload. That does not
    /// depend on the cell.
    pub(super) fn holds_old_schema(
        &self,
        origin: &Origin,
        call: &Operation,
        engine: &Engine,
        catalog: &Catalog,
        is_chained: bool,
    ) -> bool {
        let run = call.run.as_deref();
        if !self.has_changed.load(Relaxed) || run.is_some_and(|run| run.cell == Cell::Holdout) {
            return false;
        }
        // Without a session, a run whose name came with its request for the list was given a list of its own.
        let is_late = |source: &Source| source.is_late() && run.is_some_and(|it| it.named_by == source.to_string());
        if origin.session.is_none() && run.is_some() && !engine.policy.runs.from.iter().any(is_late) {
            return false;
        }
        let holder = Holder::of(origin);
        let listed = self.held.lock().get(&holder).map(|held| held.policies.clone()).unwrap_or_default();
        if listed.is_empty() || listed.iter().any(|policy| policy.hash == engine.policy.hash) {
            return false;
        }
        let (listed, tool): (Vec<_>, _) = (listed.iter().map(|it| &**it).collect(), catalog.definition(&call.tool));
        let definition = tool.as_ref().and_then(|tool| Doc::parse(&**tool).ok());
        let is_old = definition.is_some_and(|it| engine.outgrows(&listed, call.callee(), it.root(), is_chained));
        if is_old {
            self.held.lock().entry(holder).and_modify(|held| held.is_outdated = true);
        }
        is_old
    }
}
