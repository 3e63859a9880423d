//! A call's end: its place in its run's history, its treatment, and what must be kept before its result is released.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::OpenCall;
use super::caller::Caller;
use super::effect::{Context, Effect, Wait, Write};
use super::pending::Pending;
use super::records;
use super::runs::Sharing;
use super::state::Session;
use crate::base::limits::Limit;
use crate::engine::history::{History, Step};
use crate::engine::{Known, LiveRun, NewNotes, Note, Treated, delivery};
use crate::record::state::Fact;
use crate::record::{FaultKind, Status};
use crate::result::{Carrier, ResultView};
use crate::wire::chain::Inner;
use crate::wire::{mcp, rpc};

pub trait WithCall<'a, Answer>: FnOnce(&mut Context<'a>, &Arc<OpenCall>, Answer) + Send + 'a {}
impl<'a, Answer, F: FnOnce(&mut Context<'a>, &Arc<OpenCall>, Answer) + Send + 'a> WithCall<'a, Answer> for F {}

pub fn complete<'a>(cx: &mut Context<'a>, caller: &'a Caller, open: &Arc<OpenCall>, view: ResultView<'a>) {
    let (engine, inner) = (cx.runs.engine(open.live.as_deref()), *caller.inner.lock());
    let step = engine.step(&open.call, Some(&view).filter(|it| it.carrier != Carrier::RpcError), view.is_error());
    cx.effects.extend(engine.speaks(open.call.run.as_deref()).then_some(Effect::Labelled));
    judge(cx, open, step, move |cx, open, fired| {
        let mut treated = treat(cx, caller, open, &view, (&fired, inner));
        // A policy that needs no state is not made to keep any for this, and among replicas a run keeps its policy.
        let keeps_state =
            |live: &&Arc<LiveRun>| live.loaded.needs_state && matches!(cx.runs.sharing, Sharing::Folder(_));
        if let Some(live) = open.live.as_ref().filter(keeps_state).filter(|_| !treated.record.applied.is_empty()) {
            treated.notes.add(engine.spoken(Some(&live.run)), &live.state.facts());
        }
        if caller.gone.load(Relaxed) {
            let record = &mut treated.record;
            (record.shown, record.poison_shown) = (None, false);
            record.error = Some("the client left before the result".into());
            records::blame_the_wait(record);
        }
        screen(cx, open, view, treated);
    });
}

fn screen<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, view: ResultView<'a>, mut treated: Treated) {
    let screenings = take(&mut treated.screenings);
    if screenings.is_empty() || treated.record.status == Status::ProxyError {
        return release(cx, open, view, treated);
    }
    let then = cx.about(open, move |cx, open, verdict| {
        treated.take_screening(&view, verdict);
        release(cx, open, view, treated);
    });
    cx.emit(Effect::Wait(Wait::Screen(open.clone(), screenings, then)));
}

/// Goes on with the treatments that fire on this call, of those that depend on earlier ones. That is settled before the answer
/// is released, so that the agent's next call finds this one in the history.
fn judge<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, step: Option<Step>, next: impl WithCall<'a, Vec<String>>) {
    let Some(step) = step else { return next(cx, open, Vec::new()) };
    let policy = cx.runs.engine(open.live.as_deref()).policy.clone();
    let fired = match open.live.clone() {
        None => History::default().judge(&policy, step),
        // The result has come before, or its call was cancelled. Either way it is no new step.
        Some(live) if open.is_settled() => live.state.history().verdict(&open.call),
        Some(live) if cx.runs.sharing == Sharing::Nobody => live.state.history().judge(&policy, step),
        Some(live) => {
            let appended = step.clone();
            let then = cx.about(open, move |cx, open, read: Result<(), String>| {
                if let Err(failure) = read {
                    records::doubt_history(cx, &live, &failure);
                }
                let fired = live.state.history().judge(&policy, step);
                next(cx, open, fired);
            });
            return cx.emit(Effect::Wait(Wait::Order(open.clone(), appended, then)));
        }
    };
    next(cx, open, fired);
}

/// A client that would reject the treated result gets only what protects it, as in a pause, and so in every arm.
fn treat(
    cx: &Context,
    caller: &Caller,
    open: &OpenCall,
    view: &ResultView,
    (fired, inner): (&[String], Inner),
) -> Treated {
    let Session { held_lists, catalog, is_chained, .. } = cx.session;
    cx.runs.with(open.live.as_deref(), |engine, _, facts| {
        let known = Known { facts, fired, inner, free_to_store: cx.runs.limits.free_to_store() };
        let is_chained = is_chained.load(Relaxed);
        if !view.is_mcp() || !held_lists.holds_old_schema(&caller.origin, &open.call, engine, catalog, is_chained) {
            return engine.treat(&open.call, view, known, cx.now);
        }
        let mut treated = engine.paused().treat(&open.call, view, known, cx.now);
        treated.record.add_untreated("its client holds a tool list from before a reload");
        Treated { paused: engine.is_paused(), ..treated }
    })
}

/// The edits are made only if what they need has been kept.
fn release<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, view: ResultView<'a>, treated: Treated) {
    let Treated { mut edits, mut record, mut notes, remainder, paused, .. } = treated;
    records::note_pause(cx, open.live.as_deref(), paused);
    let (limits, is_needed) = (&cx.runs.limits, notes.has_facts || remainder.is_some());
    let is_seen = open.live.is_some() && cx.runs.is_tapped() && !open.is_settled();
    let event = is_seen.then(|| delivery::Event::of(&record));
    let expected = event.as_ref().map_or(0, delivery::Event::bytes_to_expect);
    let past_limit =
        (expected + notes.bytes > limits.free_to_store()).then(|| limits.refuse(Limit::Stored, "it").cause);
    let mut writes = Vec::new();
    if (cx.runs.is_in_fleet() || (cx.runs.sharing != Sharing::Nobody && is_needed)) && past_limit.is_none() {
        // In a folder, what the model was given is for the process that has its tap.
        event.iter().filter(|_| cx.runs.is_in_fleet()).for_each(|event| notes.push(Note::Event(event.clone())));
        writes.extend(Write::notes(take(&mut notes.batches)));
        writes.extend(remainder.clone().map(|(id, remainder)| Write::Remainder(open.clone(), id, remainder)));
    }
    settle(cx, open, writes, move |cx, open, mut failure| {
        failure.take_if(|_| !is_needed).into_iter().for_each(|cause| record.add_fault(FaultKind::Shortfall, cause));
        let unkept = past_limit.or(failure);
        if let Some(cause) = &unkept {
            let held_back =
                cx.runs.engine(open.live.as_deref()).take_back(open.call.run.as_deref(), &mut record, cause);
            edits = held_back.iter().map(|cause| view.held_back(cause)).collect();
        } else {
            cx.effects.extend(notes.begins_attack.then_some(Effect::AttackBegun));
            cx.runs.state(open.live.as_deref()).add(notes.into_notes().chain(event.map(Note::Event)));
            cx.effects.extend(remainder.map(|(id, remainder)| Effect::KeepRemainder(open.clone(), id, remainder)));
        }
        cx.effects.extend((record.status == Status::ProxyError || record.screened).then_some(Effect::Refuse));
        records::write(cx, open, record, unkept.is_none());
        cx.edit(edits);
    });
}

/// Before a call is recorded: appends `writes` and, if replicas share the call, takes the right to record it or learns that
/// another has. Goes on with the store's failure, if any. A second record is then better than none.
pub fn settle<'a>(
    cx: &mut Context<'a>,
    open: &Arc<OpenCall>,
    mut writes: Vec<Write>,
    next: impl WithCall<'a, Option<String>>,
) {
    writes.extend(open.shared.clone().filter(|_| !open.is_settled()).map(|key| Write::Settle(open.clone(), key)));
    if writes.is_empty() {
        return next(cx, open, None);
    }
    let then = cx.about(open, move |cx, open, has_right: Result<bool, String>| {
        if has_right == Ok(false) {
            open.claim(cx.now);
        }
        next(cx, open, has_right.err());
    });
    cx.emit(Effect::Wait(Wait::Append(open.clone(), writes, then)));
}

/// A plain HTTP answer streams through unread. `obstacle` says that it was one to treat.
pub fn unread<'a>(
    cx: &mut Context<'a>,
    open: &Arc<OpenCall>,
    status: Status,
    is_success: bool,
    obstacle: Option<&'a str>,
) {
    let engine = cx.runs.engine(open.live.as_deref());
    if let Some(obstacle) = obstacle.filter(|_| engine.protects_results(open.call.run.as_deref())) {
        let cause = format!("the answer was held back, since it could not be treated: {obstacle}");
        records::end(cx, open, (Status::ProxyError, &cause));
        return cx.effects.extend([Effect::Withhold, Effect::Reply(cause)]);
    }
    judge(cx, open, engine.step(&open.call, None, status != Status::Ok), move |cx, open, _| {
        let was_due = is_success && engine.policy.guides_success_of(open.call.callee());
        let obstacle =
            obstacle.or(was_due.then_some("guidance has no place in an answer that is neither JSON nor text"));
        records::write(cx, open, engine.untreated(&open.call, status, obstacle, cx.now), false);
    });
}

/// What a tool of ours gives.
pub struct OwnAnswer {
    pub status: Status,
    pub texts: Vec<String>,
    /// For the run to remember, before the answer is released.
    pub facts: Vec<Fact>,
    /// The last text is from blocks whose audience is only the user.
    pub is_for_user: bool,
}

impl OwnAnswer {
    pub fn of(status: Status, text: String) -> Self {
        Self { status, texts: vec![text], facts: Vec::new(), is_for_user: false }
    }
}

/// A tool of ours has answered. Over plain HTTP there is no `request`.
pub fn read_back<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, request: Option<&'a Arc<Pending>>, answer: OwnAnswer) {
    let (engine, OwnAnswer { mut status, mut texts, facts, is_for_user }) =
        (cx.runs.engine(open.live.as_deref()), answer);
    let mut notes = cx.runs.with(open.live.as_deref(), |_, _, known| NewNotes::of(facts, known));
    let writes = if cx.runs.sharing == Sharing::Nobody { Vec::new() } else { Write::notes(take(&mut notes.batches)) };
    settle(cx, open, writes, move |cx, open, failure| {
        match failure {
            Some(cause) => (status, texts) = (Status::ProxyError, vec![format!("tooltap: {cause}")]),
            None => cx.runs.state(open.live.as_deref()).add(notes.into_notes()),
        }
        let step = engine.step(&open.call, None, status != Status::Ok).filter(|_| !status.is_fault());
        judge(cx, open, step, move |cx, open, _| {
            records::write(cx, open, engine.read_back_record(&open.call, status, &texts, cx.now), false);
            request.inspect(|request| cx.session.pending.remove(request));
            let as_rpc = |it: &Arc<Pending>| {
                let result = mcp::tool_result(&texts, status != Status::Ok, it.modern);
                rpc::result(
                    &it.id,
                    &if is_for_user && status == Status::Ok { mcp::last_for_user(result) } else { result },
                )
            };
            cx.emit(Effect::Reply(request.map_or_else(|| texts.join("\n"), as_rpc)));
            cx.effects.extend((status != Status::Ok).then_some(Effect::Refuse));
        });
    });
}
