//! A request meets its run: the run is loaded, begun if need be, and written into the trace.

use super::call::{Fate, OpenCall};
use super::caller::{Caller, Scope};
use super::effect::{Context, Effect, Next, Then, Wait, Write};
use super::lookup::{Found, Lookup, Visit};
use super::records;
use super::runs::Sharing;
use crate::engine::{Labels, LiveRun, Operation, TRIAL};
use crate::record::{BY_PROCESS, FaultKind, Record};
use crate::wire::json::Json;
use crate::wire::mcp;

/// Goes on with the runs of these requests, and all that they remember.
pub fn load<'a>(cx: &mut Context<'a>, mut lookups: Vec<Lookup<'a>>, next: impl Next<'a, Vec<Lookup<'a>>>) {
    for lookup in &mut lookups {
        lookup.found = cx.runs.find(&lookup.caller.origin, lookup.params, lookup.visit, cx.now);
        let known = lookup.task.as_ref().and_then(|key| cx.session.suspended.prolong(key, cx.deadline(None)));
        lookup.is_task_known = known.is_some();
    }
    let is_stored = match cx.runs.sharing {
        Sharing::Nobody => false,
        Sharing::Folder(_) => lookups.iter().any(|lookup| lookup.needs_log(cx.runs)),
        Sharing::Fleet => true,
    };
    let entered = move |cx: &mut Context<'a>, mut lookups: Vec<Lookup<'a>>| {
        lookups.iter_mut().for_each(|lookup| enter(cx, lookup));
        next(cx, lookups);
    };
    if is_stored { cx.emit(Effect::Wait(Wait::Load(lookups, Then::new(entered)))) } else { entered(cx, lookups) }
}

pub fn load_one<'a>(cx: &mut Context<'a>, lookup: Lookup<'a>, next: impl Next<'a, Lookup<'a>>) {
    load(cx, vec![lookup], |cx, mut lookups| next(cx, lookups.remove(0)));
}

/// A run that opens is kept, unless there are too many.
fn enter(cx: &mut Context, lookup: &mut Lookup) {
    if let Some(found) = &mut lookup.found {
        doubt_lost_history(cx, found);
        let live = &cx.runs.live;
        let fits = || live.count() < cx.runs.limits.runs || live.get(&found.live.key, cx.now).is_some();
        if found.opens && !found.kept && fits() {
            (found.live, found.kept) = (live.keep(found.live.clone(), cx.now, |_| true), true);
        }
        if found.opens {
            if cx.runs.is_in_fleet() && found.live.is_due(cx.now) {
                cx.emit(Effect::Report(found.live.clone()));
            }
            label(cx, lookup.caller, lookup.params, &found.live);
        }
    }
    if cx.runs.is_in_fleet() {
        poll_task(cx, lookup);
    }
}

fn doubt_lost_history(cx: &mut Context, found: &Found) {
    if found.lost_history {
        records::doubt_history(cx, &found.live, "the state store may have lost some");
    }
}

/// A request for a task keeps it alive, and makes it known here if another replica saw it begin.
fn poll_task(cx: &mut Context, lookup: &mut Lookup) {
    let Some(key) = lookup.task.take() else { return };
    let (suspended, deadline) = (&cx.session.suspended, cx.deadline(lookup.live().map(|live| &**live)));
    if let Some((call, found)) = lookup.stored.task.take() {
        found.iter().for_each(|found| doubt_lost_history(cx, found));
        let live = found.map(|found| found.live);
        let (run, server) = (live.as_ref().map(|live| live.run.clone()), cx.session.name.clone());
        let call = Operation { run, server, ..call };
        let open = OpenCall::new(call, live, Some(key.clone()), &cx.runs.limits);
        *open.fate.lock() = Fate::NotFetched;
        suspended.add(key.clone(), open, deadline);
    }
    if let Some(open) = suspended.prolong(&key, deadline).filter(|open| open.shared.is_some()) {
        cx.emit(Effect::Append(open.live.clone(), vec![Write::Suspend(open, key)]));
    }
}

/// Writes the run's record, if it has none or more is now known.
fn label(cx: &mut Context, caller: &Caller, params: Option<Json>, live: &LiveRun) {
    let mut known = live.labels.lock();
    let (lacks_task, lacks_client) = known.as_ref().map_or((true, true), |it| (it.task.is_none(), it.client.is_none()));
    let task = caller.origin.task.as_ref().filter(|_| lacks_task).cloned();
    let introduced = || cx.runs.policies.read_headers().then(|| cx.session.pending.client(&caller.scope))?;
    let client = lacks_client.then(|| params.and_then(mcp::client).or_else(introduced)).flatten();
    if known.is_none() || task.is_some() || client.is_some() {
        let old = known.take().unwrap_or_default();
        let Labels { task, client } =
            known.insert(Labels { task: old.task.or(task), client: old.client.or(client) }).clone();
        // A trial has written its run's record, and gives the client in the outcome.
        if live.run.named_by != TRIAL {
            let mut record = live.loaded.engine(false).run_record(&live.run, task, client, cx.now);
            if let Some(process) = caller.origin.process.as_ref().filter(|_| live.run.named_by == BY_PROCESS) {
                (record.host, record.command) = (Some(process.host.clone()), Some(process.command.clone()));
            }
            if let Sharing::Folder(folder) = cx.runs.sharing {
                record.folder = live.loaded.needs_state.then(|| format!("{folder:08x}"));
            }
            cx.emit(Effect::Record(Record::Run(Box::new(record)), None));
        }
    }
}

/// A legacy client says who it is once, which may be before anything names its run.
pub fn introduce(cx: &mut Context, scope: Scope, client: Option<&str>) {
    if let Some(client) = client.filter(|_| cx.runs.policies.read_headers()) {
        cx.session.pending.set_client(scope, client.into(), cx.deadline(None));
    }
}

/// A request that is no message. One to the model opens its run, though that may never make a call.
pub fn visit<'a>(cx: &mut Context<'a>, caller: &'a Caller, text: &'a str, visit: Visit) {
    load_one(cx, Lookup::new(caller, None, text, visit), move |cx, lookup| {
        if let Some(failure) = lookup.stored.failure.as_ref().filter(|_| visit == Visit::Opening) {
            let fault = format!("delivery was not checked: {failure}");
            records::flag_run(cx, lookup.live().map(|live| &**live), FaultKind::Shortfall, &fault);
        }
        cx.effects.extend(lookup.live().cloned().map(Effect::Found));
    });
}
