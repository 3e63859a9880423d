//! What every transport does with a message: find its run, hand it to the engine, and carry out the effects.

mod catalog;
mod inbound;
mod ledger;
mod outbound;
mod recall;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

pub use catalog::Catalog;
pub use inbound::{Forward, Inbound};
use ledger::Ledger;
pub use ledger::{OpenCall, Pending, Purpose};
pub use outbound::Outbound;

use super::mirror::Mirrors;
use crate::engine::{Access, Call, Engine, Origin, Run, Treated, Verdict};
use crate::record::state::Facts;
use crate::record::{self, Record, Status};
use crate::store::now;
use crate::store::remainders::Remainders;
use crate::store::runs::{Labels, Live, Runs};
use crate::store::write::Writer;
use crate::wire::json::{Edit, Json};
use crate::wire::{mcp, rpc};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// How long a client has to follow a redirect.
const REPEAT_WITHIN: record::Micros = 10_000_000;

const UNFOLLOWED: &str = "the upstream redirected the call, and the client did not follow";

pub struct Relay {
    pub engine: Engine,
    pub catalog: Catalog,
    pub trace: Writer,
    /// There is a model tap, so runs remember what they were given.
    tapped: AtomicBool,
    /// The model has answered some request, so a bad request is no longer a sign of a wrong set-up.
    pub model_answered: AtomicBool,
    runs: Runs,
    /// What calls that belong to no run have been shown.
    unassigned: parking_lot::RwLock<Facts>,
    remainders: Remainders,
    model: Option<recall::Model>,
    ledger: Ledger,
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
    /// Must be called within the runtime.
    pub fn start(engine: Engine, trace: Writer) -> anyhow::Result<Arc<Self>> {
        let kept = &engine.policy.remainders;
        let relay = Arc::new(Self {
            catalog: Catalog::default(),
            runs: Runs::new(engine.policy.runs.idle),
            unassigned: Default::default(),
            remainders: Remainders::new(kept.bytes, kept.keep),
            model: kept.ask.as_ref().map(recall::Model::new).transpose()?,
            ledger: Ledger::default(),
            tapped: false.into(),
            model_answered: false.into(),
            engine,
            trace,
        });
        let weak = Arc::downgrade(&relay);
        tokio::spawn(async move {
            while let ((), Some(relay)) = (tokio::time::sleep(SWEEP_EVERY).await, weak.upgrade()) {
                relay.ledger.expire(now()).iter().for_each(|open| relay.give_up(open));
                relay.runs.expire(now());
                relay.remainders.expire(now());
            }
        });
        Ok(relay)
    }

    fn facts<'a>(&'a self, live: Option<&'a Live>) -> &'a parking_lot::RwLock<Facts> {
        live.map_or(&self.unassigned, |live| &live.facts)
    }

    /// Reads what a run remembers.
    pub fn with_facts<T>(&self, live: Option<&Live>, read: impl FnOnce(Option<&Run>, &Facts) -> T) -> T {
        read(live.map(|live| &*live.run), &self.facts(live).read())
    }

    /// The run of a request. Only a request that `opens` it puts a run into the trace.
    fn enter(&self, link: &Link, params: Option<Json>, opens: impl FnOnce(bool) -> bool) -> Option<Arc<Live>> {
        let (name, now) = (self.engine.name(&link.origin, params)?, now());
        let client = params.and_then(mcp::client);
        if !opens(name.tentative) {
            let passing =
                || (!name.tentative || name.unit.is_some()).then(|| Live::new(self.engine.assign(&name, now), now));
            return self.runs.get(&name.key, now).or_else(passing);
        }
        let live = self.runs.enter(&name.key, now, || self.engine.assign(&name, now));
        let mut known = live.labels.lock();
        let old = known.clone().unwrap_or_default();
        let client = old.client.or(client).or_else(|| self.ledger.client(&link.scope));
        let labels = Labels { task: old.task.or_else(|| link.origin.task.clone()), client };
        if known.as_ref() != Some(&labels) {
            self.trace.write(&Record::Run(Box::new(self.engine.run_record(
                &live.run,
                labels.task.clone(),
                labels.client.clone(),
                now,
            ))));
            *known = Some(labels);
        }
        drop(known);
        Some(live)
    }

    pub fn watch_delivery(&self) {
        self.tapped.store(true, Ordering::Relaxed);
    }

    fn tapped<'a>(&self, live: Option<&'a Live>) -> Option<&'a Live> {
        live.filter(|_| self.tapped.load(Ordering::Relaxed))
    }

    /// The run of a request to the model. It enters the trace though it may never make a call.
    pub fn open_run(&self, link: &Link) -> Option<Arc<Live>> {
        self.enter(link, None, |tentative| !tentative)
    }

    /// Begins a trial's run in the cell that it is given. It does not go idle until the caller ends its call.
    pub fn register(&self, run: Run, task: &str) -> Arc<Live> {
        let live = self.runs.insert(run, now());
        live.call_began();
        *live.labels.lock() = Some(Labels { task: Some(task.into()), client: None });
        self.trace.write(&Record::Run(Box::new(self.engine.run_record(&live.run, Some(task.into()), None, now()))));
        live
    }

    /// The run of a link, as far as that is known without a message.
    pub fn peek(&self, link: &Link) -> Option<Arc<Live>> {
        self.enter(link, None, |_| false)
    }

    /// Begins a call that is not MCP's.
    pub fn begin(&self, link: &Link, tool: &str, args: String, access: Access) -> (Arc<OpenCall>, Verdict) {
        let live = self.enter(link, None, |_| true);
        let mut call =
            Call { tool: tool.into(), args, ..Call::new(live.as_ref().map(|live| live.run.clone()), 0, None, now()) };
        match self.ledger.unpark(&redirect_key(&call)).filter(|earlier| earlier.claim()) {
            Some(earlier) => (call.seq, call.at) = (earlier.call.seq, earlier.call.at),
            None => call.seq = live.as_ref().map_or(0, |live| live.next_seq()),
        }
        let verdict = self.with_facts(live.as_deref(), |_, facts| self.engine.admit(&mut call, facts, access));
        (OpenCall::new(call, live), verdict)
    }

    /// The upstream redirected a call that is not MCP's to the same tool, so its repeat is the same call.
    pub fn await_redirected(&self, open: &OpenCall) {
        let parked = OpenCall::new(open.call.clone(), open.live.clone());
        parked.set_fate(Status::UpstreamError, UNFOLLOWED);
        self.ledger.park(redirect_key(&open.call), parked, now() + REPEAT_WITHIN);
        open.claim();
    }

    /// Carries out the effects of a treatment, and returns its edits.
    pub fn conclude(&self, open: &OpenCall, treated: Treated) -> Vec<Edit> {
        if !treated.facts.is_empty() {
            self.facts(open.live.as_deref()).write().extend(treated.facts);
        }
        if let Some((handle, remainder)) = treated.remainder {
            let Call { run, tool, args, .. } = &open.call;
            let call = format!("{tool} again with {}", &args[..args.floor_char_boundary(400)]);
            self.remainders.put(handle, run.as_ref().map(|run| &*run.id), call, remainder, now());
        }
        self.record(open, treated.record);
        treated.edits
    }

    /// Writes the call's record, unless it has one.
    pub fn record(&self, open: &OpenCall, record: record::Call) {
        if open.claim() {
            self.tapped(open.live.as_deref()).into_iter().for_each(|live| live.delivery.lock().gave(&record));
            self.trace.write(&Record::Call(Box::new(record)));
        }
    }

    pub fn end(&self, open: &OpenCall, status: Status, cause: &str) {
        if !open.is_settled() {
            self.record(open, self.engine.ended(&open.call, status, cause, now()));
        }
    }

    /// Records a call whose answer will not come, as what last happened to it says.
    fn give_up(&self, open: &OpenCall) {
        let (status, cause) = open.fate().unwrap_or((Status::ProxyError, "tooltap stopped during the call"));
        self.end(open, status, cause);
    }

    /// Ends a request that the upstream did not answer, and returns an error to answer it with.
    pub fn fail(&self, pending: &Arc<Pending>, status: Status, cause: &str) -> String {
        self.ledger.remove(pending);
        match &pending.purpose {
            Purpose::Call(open) => self.end(open, status, cause),
            Purpose::Ours(sender) => drop(sender.lock().take()),
            // A modern greeting fails on every legacy server, and the client then tries the other.
            Purpose::Hello(_) if pending.modern => {}
            Purpose::Hello(_) | Purpose::List { .. } if status.is_fault() => {
                pending.live.iter().for_each(|live| self.flag_run(Some(live), record::NO_TOOLS));
            }
            _ => {}
        }
        rpc::error(Some(&pending.id), rpc::INTERNAL_ERROR, &format!("tooltap: {cause}"))
    }

    /// Ends every request of a scope, and returns errors for those that a client still waits for.
    pub fn close(&self, scope: &str, status: Status, cause: &str) -> Vec<String> {
        let open = self.ledger.close(scope).into_iter().filter(|pending| !matches!(pending.purpose, Purpose::Ours(_)));
        let errors = open.filter_map(|pending| {
            let awaited = pending.is_awaited();
            Some(self.fail(&pending, status, cause)).filter(|_| awaited)
        });
        errors.collect()
    }

    /// Ends the request of `link` that an unreadable answer was for, as far as that can be told.
    pub fn fail_unread(&self, link: &Link, bytes: &[u8], status: Status, cause: &str) -> Option<String> {
        let pending = rpc::salvage_id(bytes).and_then(|id| self.ledger.answer(link, &id, false));
        if !pending.as_ref().is_some_and(|pending| matches!(pending.purpose, Purpose::Call(_))) {
            self.flag(link, cause);
        }
        Some(self.fail(&pending?, status, cause))
    }

    /// Keeps a request whose answer may yet arrive on another stream. If none does, it ends as stated.
    pub fn keep(&self, pending: &Pending, status: Status, cause: &'static str) {
        pending.expire_at(self.deadline());
        if let Purpose::Call(open) = &pending.purpose {
            open.set_fate(status, cause);
        }
    }

    /// The upstream redirected the request. A call that the client then repeats is the same call.
    pub fn await_repeat(&self, link: &Link, pending: &Arc<Pending>) {
        self.ledger.remove(pending);
        if let Purpose::Call(open) = &pending.purpose {
            open.set_fate(Status::UpstreamError, UNFOLLOWED);
            self.ledger.park(inbound::repeat_key(link, &pending.id, &open.call), open.clone(), now() + REPEAT_WITHIN);
        }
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
        if self.engine.policy.runs.has_sources() {
            self.ledger.set_client(scope, client, self.deadline());
        }
    }

    /// Counts something that went wrong outside any one call.
    pub fn flag(&self, link: &Link, fault: &str) {
        self.flag_run(self.peek(link).as_deref(), fault);
    }

    fn flag_run(&self, live: Option<&Live>, fault: &str) {
        let run = live.map(|live| live.run.id.clone());
        let experiment = Some(self.engine.policy.name.clone());
        self.trace.write(&Record::Fault(record::Fault {
            fault: fault.into(),
            run,
            experiment,
            at_us: Some(now()),
            until_us: None,
        }));
    }

    /// Records every call that is still open.
    pub async fn stop(&self) {
        self.ledger.drain().iter().for_each(|open| self.give_up(open));
        self.trace.close().await;
    }

    fn deadline(&self) -> record::Micros {
        now().saturating_add(self.engine.policy.runs.idle.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

fn redirect_key(call: &Call) -> String {
    ["redirect", call.run.as_ref().map_or("", |run| &run.id), &call.tool].join("\n")
}
