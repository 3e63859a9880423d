//! Requests that await an answer. Ids belong to their sender, so they are kept apart by scope and by link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Link;
use crate::base::clock::now;
use crate::engine::Operation;
use crate::record::{Micros, Status};
use crate::store::runs::LiveRun;
use crate::transport::limits::Room;
use crate::wire::rpc::{Id, IdKey};

/// A stream that is resumed may repeat answers. A scope remembers this many, for this long, to treat them again.
const REPEATABLE: usize = 64;
const REPEATABLE_FOR: Micros = 5 * 60 * 1_000_000;
const MOST_EVENT_IDS: usize = 1024;

pub struct Pending {
    pub id: Id,
    pub purpose: Purpose,
    pub modern: bool,
    pub live: Option<Arc<LiveRun>>,
    scope: Arc<str>,
    link: u64,
    answered: AtomicBool,
    cancelled: AtomicBool,
    /// `Micros::MAX` while a link is waiting for the answer.
    expires: AtomicU64,
}

pub enum Purpose {
    /// `initialize` or `server/discover`, and the client that sent it.
    Hello(Option<String>),
    List {
        first: bool,
    },
    Call(Arc<OpenCall>),
    /// `tasks/result`, whose result is the call's own.
    TaskResult(String),
    /// `tasks/get` or `tasks/cancel`.
    TaskState,
    /// A request of our own, whose answer goes here and not to the client.
    Ours(Mutex<Option<oneshot::Sender<String>>>),
    Other {
        /// It is never answered: it only opens a stream.
        standing: bool,
        /// That stream is to say when the tool list changes.
        hears_list_changes: bool,
    },
}

impl Pending {
    pub fn new(link: &Link, id: Id, purpose: Purpose, modern: bool, live: Option<Arc<LiveRun>>) -> Arc<Self> {
        let (scope, expires) = (link.scope.clone(), Micros::MAX.into());
        Arc::new(Self {
            id,
            purpose,
            modern,
            live,
            scope,
            link: link.number,
            answered: false.into(),
            cancelled: false.into(),
            expires,
        })
    }

    pub fn is_answered(&self) -> bool {
        self.answered.load(Relaxed)
    }

    /// Whether the client is still waiting for the answer.
    pub fn is_awaited(&self) -> bool {
        !self.is_answered() && !self.cancelled.load(Relaxed)
    }

    pub(super) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_kept(&self) -> bool {
        self.expires.load(Relaxed) != Micros::MAX
    }

    pub(super) fn expire_at(&self, deadline: Micros) {
        self.expires.store(deadline.min(Micros::MAX - 1), Relaxed);
    }

    pub fn call(&self) -> Option<Arc<OpenCall>> {
        if let Purpose::Call(open) = &self.purpose { Some(open.clone()) } else { None }
    }
}

/// A call that gets one record, however many times and ways its result arrives.
pub struct OpenCall {
    pub call: Operation,
    pub live: Option<Arc<LiveRun>>,
    /// The key under which the shared store has it, so that any replica may end it.
    pub shared: Option<String>,
    settled: AtomicBool,
    /// The trace says that it has begun.
    noted: AtomicBool,
    fate: Mutex<Option<(Status, &'static str)>>,
    /// For its arguments, which a task holds long after its request.
    _room: Room,
}

impl OpenCall {
    pub fn new(call: Operation, live: Option<Arc<LiveRun>>) -> Arc<Self> {
        live.iter().for_each(|live| live.call_began());
        Self::with(call, live, None)
    }

    /// It does not keep its run from going idle, since it may be over without this process hearing of that.
    pub fn shared(call: Operation, live: Option<Arc<LiveRun>>, under: String) -> Arc<Self> {
        Self::with(call, live, Some(under))
    }

    fn with(call: Operation, live: Option<Arc<LiveRun>>, shared: Option<String>) -> Arc<Self> {
        let _room = Room::taken(call.args.len() + call.restored.as_ref().map_or(0, String::len));
        Arc::new(Self { call, live, shared, settled: false.into(), noted: false.into(), fate: Mutex::new(None), _room })
    }

    /// True for the first caller only.
    pub fn claim(&self) -> bool {
        let first = !self.settled.swap(true, Relaxed);
        self.live.iter().filter(|_| first && self.shared.is_none()).for_each(|live| live.call_ended(now()));
        first
    }

    pub fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }

    pub fn fate(&self) -> Option<(Status, &'static str)> {
        *self.fate.lock()
    }

    pub fn set_fate(&self, status: Status, cause: &'static str) {
        *self.fate.lock() = Some((status, cause));
    }
}

#[derive(Default)]
struct Scope {
    open: HashMap<IdKey, Vec<Arc<Pending>>>,
    repeatable: VecDeque<Arc<Pending>>,
    /// Event ids, and the links that they were seen on.
    events: VecDeque<(String, u64)>,
    client: Option<(String, Micros)>,
}

impl Scope {
    fn is_empty(&self) -> bool {
        self.open.is_empty() && self.repeatable.is_empty() && self.client.is_none()
    }

    fn take(&mut self, pending: &Arc<Pending>) {
        if let Some(alike) = self.open.get_mut(&pending.id.key) {
            alike.retain(|other| !Arc::ptr_eq(other, pending));
            if alike.is_empty() {
                self.open.remove(&pending.id.key);
            }
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    scopes: DashMap<Arc<str>, Scope, RandomState>,
    /// Calls that go on under another request, as a task or a further round, each with its deadline.
    parked: DashMap<String, VecDeque<(Arc<OpenCall>, Micros)>>,
}

impl Ledger {
    pub fn add(&self, pending: &Arc<Pending>) {
        let mut scope = self.scopes.entry(pending.scope.clone()).or_default();
        scope.open.entry(pending.id.key.clone()).or_default().push(pending.clone());
    }

    pub fn remove(&self, pending: &Arc<Pending>) {
        pending.answered.store(true, Relaxed);
        self.scopes.remove_if_mut(&pending.scope, |_, scope| {
            scope.take(pending);
            scope.is_empty()
        });
    }

    /// The request that an answer on `link` is for. `repeatable` says that the answer may come again.
    pub fn answer(&self, link: &Link, id: &Id, repeatable: bool) -> Option<Arc<Pending>> {
        let mut found = None;
        self.scopes.remove_if_mut(&link.scope, |_, scope| {
            let open = scope.open.get(&id.key).into_iter().flatten();
            let repeated = scope.repeatable.iter().rev().filter(|pending| pending.id.key == id.key);
            found = (open.chain(repeated))
                .filter(|pending| link.shared || pending.link == link.number)
                .min_by_key(|it| (it.link != link.number, it.id.raw != id.raw, it.is_answered(), it.is_kept()))
                .cloned();
            if let Some(pending) = found.as_ref().filter(|pending| !pending.answered.swap(true, Relaxed)) {
                scope.take(pending);
                if repeatable {
                    pending.expire_at(now() + REPEATABLE_FOR);
                    scope.repeatable.push_back(pending.clone());
                    scope.repeatable.drain(..scope.repeatable.len().saturating_sub(REPEATABLE));
                }
            }
            scope.is_empty()
        });
        found
    }

    /// The open request with this id, if there is just one.
    pub fn only(&self, scope: &str, id: &Id) -> Option<Arc<Pending>> {
        let scope = self.scopes.get(scope)?;
        let mut alike = scope.open.get(&id.key)?.iter().filter(|it| it.id.raw == id.raw && it.is_awaited());
        alike.next().filter(|_| alike.next().is_none()).cloned()
    }

    pub fn has_open_calls(&self) -> bool {
        let is_open = |pending: &Arc<Pending>| {
            pending
                .call()
                .is_some_and(|open| !open.is_settled() && !matches!(open.fate(), Some((Status::Cancelled, _))))
        };
        self.scopes.iter().any(|scope| scope.open.values().flatten().any(is_open))
    }

    /// The calls that began before `time` and have no record, each only once.
    pub fn lingering(&self, time: Micros) -> Vec<Arc<OpenCall>> {
        let is_new =
            |open: &Arc<OpenCall>| open.call.at < time && !open.is_settled() && !open.noted.swap(true, Relaxed);
        let mut found = Vec::new();
        for scope in &self.scopes {
            found.extend(scope.open.values().flatten().filter_map(|pending| pending.call()).filter(is_new));
        }
        for parked in &self.parked {
            found.extend(parked.iter().map(|(open, _)| open.clone()).filter(is_new));
        }
        found
    }

    pub fn close(&self, scope: &str) -> Vec<Arc<Pending>> {
        self.scopes.remove(scope).into_iter().flat_map(|(_, scope)| scope.open.into_values().flatten()).collect()
    }

    pub fn note_event(&self, link: &Link, event: &str) {
        if let Some(mut scope) = self.scopes.get_mut(&link.scope) {
            scope.events.push_back((event.into(), link.number));
            let excess = scope.events.len().saturating_sub(MOST_EVENT_IDS);
            scope.events.drain(..excess);
        }
    }

    pub fn find_event(&self, scope: &str, event: &str) -> Option<u64> {
        self.scopes.get(scope)?.events.iter().rev().find(|(id, _)| id == event).map(|(_, link)| *link)
    }

    pub fn set_client(&self, scope: &str, client: Option<String>, deadline: Micros) {
        if let Some(client) = client {
            self.scopes.entry(scope.into()).or_default().client = Some((client, deadline));
        }
    }

    pub fn client(&self, scope: &str) -> Option<String> {
        Some(self.scopes.get(scope)?.client.as_ref()?.0.clone())
    }

    pub fn park(&self, key: String, open: Arc<OpenCall>, deadline: Micros) {
        self.parked.entry(key).or_default().push_back((open, deadline));
    }

    pub fn unpark(&self, key: &str) -> Option<Arc<OpenCall>> {
        let mut found = None;
        self.parked.remove_if_mut(key, |_, parked| {
            found = parked.pop_front();
            parked.is_empty()
        });
        found.map(|(open, _)| open)
    }

    /// The newest call parked under `key`, which stays there until the new deadline.
    pub fn parked(&self, key: &str, deadline: Micros) -> Option<Arc<OpenCall>> {
        let mut parked = self.parked.get_mut(key)?;
        let (open, until) = parked.back_mut()?;
        *until = deadline;
        Some(open.clone())
    }

    /// Forgets what is past its deadline, and returns the calls among that.
    pub fn expire(&self, now: Micros) -> Vec<Arc<OpenCall>> {
        let mut expired = Vec::new();
        let lives = |pending: &Arc<Pending>| pending.expires.load(Relaxed) > now;
        self.scopes.retain(|_, scope| {
            scope.open.retain(|_, alike| {
                expired.extend(alike.extract_if(.., |pending| !lives(pending)).filter_map(|pending| pending.call()));
                !alike.is_empty()
            });
            scope.repeatable.retain(lives);
            scope.client.take_if(|(_, deadline)| *deadline <= now);
            !scope.is_empty()
        });
        self.parked.retain(|_, parked| {
            expired.extend(parked.iter().filter(|(_, deadline)| *deadline <= now).map(|(open, _)| open.clone()));
            parked.retain(|(_, deadline)| *deadline > now);
            !parked.is_empty()
        });
        expired
    }

    pub fn drain(&self) -> Vec<Arc<OpenCall>> {
        self.expire(Micros::MAX)
    }
}
