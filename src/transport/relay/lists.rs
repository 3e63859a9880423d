//! Tool lists on their way to clients, and what becomes of those that clients hold when the policy is reloaded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::ledger::OpenCall;
use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::{Cell, Engine};
use crate::policy::{Policy, Source};
use crate::record::{self, Record};
use crate::store::runs::LiveRun;
use crate::wire::json::{Doc, Edit, Json};
use crate::wire::origin::Origin;

/// Of the sessions that were given a list, at least this many of the latest are remembered.
const LEAST_SESSIONS: usize = 32_768;

#[derive(Default)]
pub struct Lists {
    held: Mutex<IndexMap<Holder, Held>>,
    /// Some reload has changed the list. Until then, no client can hold an old one.
    has_changed: AtomicBool,
    changes: watch::Sender<()>,
    /// The warnings of names that match nothing, which the log gets once each.
    warned: Mutex<HashSet<String>>,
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

impl Relay {
    /// Edits to the message that holds a page of the list, or why there can be no list.
    pub(super) fn list(
        &self,
        link: &Link,
        live: Option<&LiveRun>,
        page: Json,
        first: bool,
    ) -> Result<Vec<Edit>, String> {
        self.catalog.learn(page);
        // A list with no run may serve any run that is named later: one under an older policy, or one that could then not
        // be flagged for a pause.
        let (engine, policies) = match live {
            Some(live) => (self.engine(Some(live)), vec![live.edition.policy().clone()]),
            None => {
                let alive = self.editions.alive().into_iter().map(|edition| edition.policy().clone());
                (self.editions.current().engine(false).clone(), alive.collect())
            }
        };
        let older: Vec<_> = policies.iter().filter(|it| !Arc::ptr_eq(it, &engine.policy)).map(|it| &**it).collect();
        let listed = engine.list(live.map(|live| &*live.run), page, first, &older)?;
        if let Some(live) = live {
            self.record_list(&engine, live, listed.record, page);
        }
        if page.str_at(&["nextCursor"]).is_none() {
            self.warn_of_unmatched_names(&engine);
        }
        if link.origin.session.is_some() || live.is_none() {
            let mut held = self.lists.held.lock();
            held.insert(Holder::of(&link.origin), Held { policies, is_outdated: false });
            if held.len() > 2 * LEAST_SESSIONS {
                held.drain(..LEAST_SESSIONS);
            }
        }
        Ok(listed.edits)
    }

    /// Some hosts list the tools before every turn, so a page that the trace has for the run is not written again.
    fn record_list(&self, engine: &Engine, live: &LiveRun, record: record::List, page: Json) {
        let tools = page.get("tools").map_or("", Json::raw);
        let digest = blake3::Hasher::new().update(&[engine.is_paused().into()]).update(tools.as_bytes()).finalize();
        let mut recorded = live.listed.lock();
        if !record.continued && recorded.first() != Some(&digest) {
            recorded.clear();
        }
        if !recorded.contains(&digest) {
            recorded.push(digest);
            self.trace.write(&Record::List(Box::new(engine.list_record(&live.run, record, page, now()))));
        }
    }

    fn warn_of_unmatched_names(&self, engine: &Engine) {
        let names = engine.policy.names_in_list();
        let Some(Ok(page)) = (!names.is_empty()).then(|| Doc::parse(self.catalog.page())) else { return };
        let tools = page.root().get("tools").into_iter().flat_map(Json::items);
        let matched: HashSet<_> =
            tools.flat_map(|tool| engine.named_in(&tool.str_at(&["name"]).unwrap_or_default(), tool)).collect();
        for (label, warning) in names {
            if !matched.contains(&label) && self.lists.warned.lock().insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
    }

    /// After a reload, has connected clients told to list again, unless they are known to get the same list.
    pub(super) fn note_reload(&self, old: &Engine, new: &Engine) {
        let differs = || Doc::parse(self.catalog.page()).is_ok_and(|page| new.lists_otherwise(old, page.root()));
        if old.policy.hash != new.policy.hash && (!self.catalog.is_listed() || differs()) {
            self.lists.has_changed.store(true, Relaxed);
            self.lists.held.lock().values_mut().for_each(|held| held.is_outdated = true);
            self.lists.changes.send_replace(());
        }
    }

    /// Each reload from now on that changes the list.
    pub fn list_changes(&self) -> watch::Receiver<()> {
        self.lists.changes.subscribe()
    }

    /// Whether the client holds an old list and has not been told. The caller is to tell it.
    pub fn takes_list_change(&self, origin: &Origin) -> bool {
        self.lists.has_changed.load(Relaxed)
            && (origin.session.is_some() || origin.given.is_none())
            && self.lists.held.lock().get_mut(&Holder::of(origin)).is_some_and(|held| {
                // Telling one anonymous client tells no other.
                let stays = held.is_outdated && origin.session.is_none();
                std::mem::replace(&mut held.is_outdated, stays)
            })
    }

    /// Whether the client may reject a treated result of this call, since its list is from before a reload. That does not
    /// depend on the cell.
    pub(super) fn holds_old_schema(&self, link: &Link, open: &OpenCall) -> bool {
        let (origin, run) = (&link.origin, open.call.run.as_deref());
        if !self.lists.has_changed.load(Relaxed) || run.is_some_and(|run| run.cell == Cell::Holdout) {
            return false;
        }
        let engine = self.engine(open.live.as_deref());
        // Without a session, a run whose name came with its request for the list was given a list of its own.
        let is_late = |source: &Source| source.is_late() && run.is_some_and(|it| it.named_by == source.to_string());
        if origin.session.is_none() && run.is_some() && !engine.policy.runs.from.iter().any(is_late) {
            return false;
        }
        let holder = Holder::of(origin);
        let listed = self.lists.held.lock().get(&holder).map(|held| held.policies.clone()).unwrap_or_default();
        if listed.is_empty() || listed.iter().any(|policy| policy.hash == engine.policy.hash) {
            return false;
        }
        let (listed, tool): (Vec<_>, _) = (listed.iter().map(|it| &**it).collect(), self.catalog.get(&open.call.tool));
        let definition = tool.as_ref().and_then(|tool| Doc::parse(&*tool.definition).ok());
        let is_old = definition.is_some_and(|it| engine.outgrows(&listed, &open.call.tool, it.root()));
        if is_old {
            self.lists.held.lock().entry(holder).and_modify(|held| held.is_outdated = true);
        }
        is_old
    }
}
