//! Gives a session its events, and carries out the effects.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::ask::Models;
use super::fleet::{Fleet, append, appends, owner};
use super::folder::Folder;
use super::metrics::Metrics;
use super::pause::Switch;
use super::screen::Classifiers;
use crate::base::clock::{micros, now};
use crate::base::large::{Aside, step_aside};
use crate::base::limits::Limit;
use crate::engine::{LiveRun, Note, Verdict};
use crate::rewrite::cap::remainder::Remainder;
use crate::session::{Caller, Effect, Event, OpenCall, Pending, Runs, Session, Sharing, Wait};
use crate::store::remainders::Remainders;
use crate::store::valkey::Valkey;
use crate::store::write::Writer;
use crate::wire::json::{Doc, Edit, Kind, ParseError};
use crate::wire::rpc;

/// How long the upstream has for one page of our own listing.
const LISTING_TIME: Duration = Duration::from_secs(30);

/// For one server. Those of a process have all in common but their sessions and the two channels.
pub struct Runtime {
    pub session: Session,
    /// Each reload that changes the tool list.
    pub list_changes: watch::Sender<()>,
    /// Each attack that begins in mid-run, on any server.
    pub attacks_begun: watch::Sender<()>,
    pub(super) pages_listed: watch::Sender<()>,
    /// Those of the other servers, if this is the first. It does their chores, and is the one to ask about the process.
    pub(super) others: Vec<Arc<Runtime>>,
    pub runs: Arc<Runs>,
    pub trace: Arc<Writer>,
    pub metrics: Arc<Metrics>,
    /// The model has answered some request, so a bad request is no longer a sign of a wrong set-up.
    pub model_answered: AtomicBool,
    /// Where there is one, it has the state of runs, and the folder does not.
    pub(super) fleet: Option<Arc<Fleet>>,
    pub(super) folder: Arc<Folder>,
    pub(super) switch: Arc<Switch>,
    pub(super) remainders: Arc<Remainders>,
    pub(super) models: Arc<Models>,
    pub(super) classifiers: Arc<Classifiers>,
}

/// What a transport is to do with a message. [`Effect`] explains each field.
#[derive(Default)]
pub struct Relayed {
    pub edits: Vec<Edit>,
    pub withheld: bool,
    pub replies: Vec<String>,
    pub refused: bool,
    pub labelled: bool,
    pub pending: Vec<Arc<Pending>>,
    pub read_backs: Vec<Arc<Pending>>,
    /// The request was a batch.
    pub batch: bool,
    pub(super) found: Option<Arc<LiveRun>>,
    pub(super) began: Option<(Arc<OpenCall>, Verdict)>,
}

/// Takes a request of our own to the upstream, and passes its answer through [`Runtime::answer`].
pub type SendRequest<'a> = dyn Fn(Arc<Pending>, String) -> BoxFuture<'a, ()> + Sync + 'a;

/// A call whose client may leave while it waits.
struct Waiting<'a>(&'a Runtime, Option<Arc<OpenCall>>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|open| drop(self.0.tell(Event::Left(open))));
    }
}

impl Runtime {
    /// Reads a message from outside.
    pub fn parse<'b>(&self, bytes: &'b [u8]) -> Result<Doc<'b>, ParseError> {
        let parsed = Doc::within(bytes, self.runs.limits.depth);
        if parsed.as_ref().is_err_and(ParseError::is_limit) {
            self.runs.limits.refuse(Limit::Depth, "the message");
        }
        parsed
    }

    /// Before work on a message of `size` bytes. A policy that keeps state, such as aliases or cuts, works harder on each.
    pub async fn step_aside(&self, size: usize) -> Aside {
        step_aside(if self.runs.policies.newest.load().needs_state { size.saturating_mul(8) } else { size }).await
    }

    /// From the client.
    pub async fn request(&self, caller: &Caller, bytes: &[u8], send: &SendRequest<'_>) -> Relayed {
        let _aside = self.step_aside(bytes.len()).await;
        let doc = match self.parse(bytes) {
            Ok(doc) => doc,
            Err(error) => return self.tell(Event::UnreadableRequest(caller, bytes, &error)),
        };
        let mut relayed = Relayed { batch: doc.root().kind() == Kind::Array, ..Default::default() };
        self.drive(Event::Request(caller, doc.root()), &mut relayed, Some(send)).await;
        relayed
    }

    /// From the upstream. `repeatable` says that it is an event which a resumed stream may bring again.
    pub async fn answer(&self, caller: &Caller, bytes: &[u8], repeatable: bool) -> Relayed {
        let _aside = self.step_aside(bytes.len() + caller.request_size).await;
        let (doc, mut relayed) = match self.parse(bytes) {
            Ok(doc) => (doc, Relayed::default()),
            Err(error) => return self.tell(Event::UnreadableAnswer(caller, bytes, &error)),
        };
        for message in rpc::messages(doc.root()) {
            self.drive(Event::Answer { caller, message, repeatable }, &mut relayed, None).await;
        }
        relayed
    }

    /// Tells a client on stdio that an attack has changed its list, if one has.
    pub fn news_of_attack(&self, caller: &Caller) -> Option<String> {
        self.session.news_of_attack(caller, self.runs.engine(None).allow_attacks.then(now)?)
    }

    /// Whether a client over HTTP is to be told so.
    pub fn takes_attacks_change(&self, caller: &Caller) -> bool {
        let live = self.runs.engine(None).allow_attacks.then(|| self.runs.peek(&caller.origin, None, now())).flatten();
        live.is_some_and(|live| self.session.takes_attacks_change(&live))
    }

    /// For an event that waits for nothing: any but a message, a visit, a call's answer and a sweep.
    pub fn tell<'a>(&'a self, event: Event<'a>) -> Relayed {
        let (mut relayed, mut waits) = (Relayed::default(), Vec::new());
        self.carry_out(self.session.receive(event, now()), &mut relayed, &mut waits);
        debug_assert!(waits.is_empty());
        relayed
    }

    pub(super) async fn run<'a>(&'a self, event: Event<'a>) -> Relayed {
        let mut relayed = Relayed::default();
        self.drive(event, &mut relayed, None).await;
        relayed
    }

    /// All else is done before each wait, so that no record is lost if this future is dropped.
    async fn drive<'a>(&'a self, event: Event<'a>, relayed: &mut Relayed, send: Option<&SendRequest<'_>>) {
        let mut waits = Vec::new();
        self.carry_out(self.session.receive(event, now()), relayed, &mut waits);
        while let Some(wait) = waits.pop() {
            // Boxed, since most calls wait for nothing, and a future is as large as its largest branch.
            let effects = Box::pin(self.wait(wait, send)).await;
            self.carry_out(effects, relayed, &mut waits);
        }
    }

    fn carry_out<'a>(&self, effects: Vec<Effect<'a>>, relayed: &mut Relayed, waits: &mut Vec<Wait<'a>>) {
        for effect in effects {
            match effect {
                Effect::Edit(edits) if relayed.edits.is_empty() => relayed.edits = edits,
                Effect::Edit(edits) => relayed.edits.extend(edits),
                Effect::Withhold => relayed.withheld = true,
                Effect::Reply(text) => relayed.replies.push(text),
                Effect::Refuse => relayed.refused = true,
                Effect::Labelled => relayed.labelled = true,
                Effect::Await(pending) => relayed.pending.push(pending),
                Effect::ReadBack(pending) => relayed.read_backs.push(pending),
                Effect::Found(live) => relayed.found = Some(live),
                Effect::Began(open, verdict) => relayed.began = Some((open, verdict)),
                Effect::Record(record, live) => {
                    self.metrics.count(&record, live.as_deref());
                    self.trace.write(&record);
                }
                Effect::Warn(warning) => tracing::warn!("{warning}"),
                Effect::KeepRemainder(open, id, remainder) => {
                    let keep = self.runs.engine(open.live.as_deref()).policy.remainders.keep;
                    self.keep_remainder(&open, id, open.call.again(), remainder, keep);
                }
                Effect::Append(live, writes) => match &self.fleet {
                    Some(fleet) => fleet.store.append_behind(appends(&self.runs, live.as_deref(), writes).0),
                    None => self.folder.append_behind(&self.runs, live.as_deref(), writes),
                },
                Effect::Report(live) => match self.runs.sharing {
                    Sharing::Nobody => {}
                    Sharing::Folder(_) => self.folder.report(&live),
                    Sharing::Fleet => self.shared().report(live),
                },
                Effect::Listed => self.pages_listed.send_replace(()),
                Effect::AttackBegun => self.attacks_begun.send_replace(()),
                Effect::ListChanged => self.list_changes.send_replace(()),
                Effect::Wait(wait) => waits.push(wait),
            }
        }
    }

    async fn wait<'a>(&'a self, wait: Wait<'a>, send: Option<&SendRequest<'_>>) -> Vec<Effect<'a>> {
        let (session, runs, mut waiting) = (&self.session, &*self.runs, Waiting(self, wait.call().cloned()));
        let effects = match wait {
            Wait::Load(mut lookups, then) => {
                for lookup in &mut lookups {
                    match &self.fleet {
                        Some(fleet) => fleet.load(runs, session.name.as_deref(), lookup).await,
                        None => self.folder.load(runs, lookup).await,
                    }
                }
                session.resume(then, lookups, now())
            }
            Wait::ListTools(pending, request, then) => {
                let listed = async {
                    send?(pending.clone(), request).await;
                    self.pages_listed.subscribe().wait_for(|()| pending.next_page().is_some()).await.ok().map(drop)
                };
                let _ = tokio::time::timeout(LISTING_TIME, listed).await;
                session.resume(then, (), now())
            }
            Wait::Order(open, step, then) => {
                let (loaded, notes) = (runs.loaded(open.live.as_deref()), [Note::Step(step)]);
                let owner = owner(runs, open.live.as_deref(), &loaded);
                let read = match self.store() {
                    Some(store) => store.append_and_read(owner, &notes).await.map_err(|failure| failure.to_string()),
                    None => self.folder.append_and_read(owner, notes.into()).await,
                };
                session.resume(then, read, now())
            }
            Wait::Append(open, writes, then) => {
                let live = open.live.as_deref();
                let has_right = match self.store() {
                    Some(store) => append(store, runs, live, writes).await.map_err(|it| it.to_string()),
                    None => self.folder.append(runs, live, writes).await.map(|()| true),
                };
                session.resume(then, has_right, now())
            }
            Wait::Screen(_, screenings, then) => {
                let verdict = self.classifiers.judge(&screenings, &runs.limits).await;
                session.resume(then, verdict.map_err(|error| format!("{error:#}")), now())
            }
            Wait::TimeLeft(open, key, then) => {
                let left = self
                    .shared()
                    .store
                    .time_left(runs.loaded(open.live.as_deref()).policy(), &key.in_store(session.name.as_deref()))
                    .await;
                session.resume(then, left.ok().flatten(), now())
            }
        };
        waiting.1 = None;
        effects
    }

    pub(super) fn store(&self) -> Option<&Valkey> {
        self.fleet.as_ref().map(|fleet| &*fleet.store)
    }

    pub(super) fn shared(&self) -> &Fleet {
        self.fleet.as_ref().expect("a session asks this only of a fleet")
    }

    /// For `keep`, and within the newest policy's budget. `call` says how to get it again.
    pub(super) fn keep_remainder(
        &self,
        open: &OpenCall,
        id: String,
        call: String,
        remainder: Arc<Remainder>,
        keep: Duration,
    ) {
        let budget = self.runs.engine(None).policy.remainders.bytes.max(remainder.text.len());
        let (run, until) = (open.call.run.as_ref().map(|run| &*run.id), now().saturating_add(micros(keep)));
        for evicted in self.remainders.put(id, run, call, remainder, until, budget) {
            self.folder.state.remove_remainder(self.runs.loaded(open.live.as_deref()).policy(), &evicted);
        }
    }
}
