//! A call's end: its place in its run's history, its treatment, and what must be kept before its result is released.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::OpenCall;
use super::caller::Caller;
use super::effect::{Context, Effect, Wait, Write};
use super::pending::Pending;
use super::records;
use super::state::Session;
use crate::base::limits::Limit;
use crate::engine::history::{History, Step};
use crate::engine::{Known, Note, Treated, delivery};
use crate::record::state::Fact;
use crate::record::{FaultKind, Status};
use crate::result::ResultView;
use crate::wire::json::Json;
use crate::wire::{mcp, rpc};

pub trait WithCall<'a, Answer>: FnOnce(&mut Context<'a>, &Arc<OpenCall>, Answer) + Send + 'a {}
impl<'a, Answer, F: FnOnce(&mut Context<'a>, &Arc<OpenCall>, Answer) + Send + 'a> WithCall<'a, Answer> for F {}

pub fn complete<'a>(cx: &mut Context<'a>, caller: &'a Caller, open: &Arc<OpenCall>, view: ResultView<'a>) {
    let step = cx.runs.engine(open.live.as_deref()).step(&open.call, Some(&view), view.is_error());
    judge(cx, open, step, move |cx, open, fired| {
        let mut treated = treat(cx, caller, open, &view, &fired);
        if caller.gone.load(Relaxed) {
            let record = &mut treated.record;
            (record.shown, record.poison_shown) = (None, false);
            record.error = Some("the client left before the result".into());
            records::blame_the_wait(record);
        }
        release(cx, open, view, treated);
    });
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
        Some(live) if !cx.runs.is_shared => live.state.history().judge(&policy, step),
        Some(live) => {
            let appended = step.clone();
            let then = cx.about(open, move |cx, open, entries: Result<_, String>| {
                match entries {
                    Ok(entries) => live.state.read_on(entries),
                    Err(failure) => records::doubt_history(cx, &live, &failure),
                }
                let fired = live.state.history().judge(&policy, step);
                next(cx, open, fired);
            });
            return cx.emit(Effect::Wait(Wait::Order(open.clone(), appended, then)));
        }
    };
    next(cx, open, fired);
}

/// The same for a call with no result that a treatment reads.
fn judge_unread<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, status: Status, next: impl WithCall<'a, Vec<String>>) {
    judge(cx, open, cx.runs.engine(open.live.as_deref()).step(&open.call, None, status != Status::Ok), next);
}

/// A client that would reject the treated result gets only what protects it, as in a pause, and so in every arm.
fn treat(cx: &Context, caller: &Caller, open: &OpenCall, view: &ResultView, fired: &[String]) -> Treated {
    let Session { held_lists, catalog, .. } = cx.session;
    cx.runs.with(open.live.as_deref(), |engine, _, facts| {
        let known = Known { facts, fired };
        if !view.is_mcp() || !held_lists.holds_old_schema(&caller.origin, &open.call, engine, catalog) {
            return engine.treat(&open.call, view, known, cx.now);
        }
        let mut treated = engine.paused().treat(&open.call, view, known, cx.now);
        treated.record.add_untreated("its client holds a tool list from before a reload");
        Treated { paused: engine.is_paused(), ..treated }
    })
}

/// The edits are made only if what they need has been kept.
fn release<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, view: ResultView<'a>, treated: Treated) {
    let Treated { mut edits, mut record, facts, remainder, paused } = treated;
    records::note_pause(cx, open.live.as_deref(), paused);
    let (limits, is_needed) = (&cx.runs.limits, !facts.is_empty() || remainder.is_some());
    let stored = || limits.usage.stored.load(Relaxed) + facts.iter().map(Fact::bytes).sum::<usize>();
    let past_limit = (!facts.is_empty() && stored() > limits.stored).then(|| limits.refuse(Limit::Stored, "it").cause);
    let is_seen = open.live.is_some() && cx.runs.is_tapped() && !open.is_settled();
    let seen = is_seen.then(|| Note::Event(delivery::Event::of(&record)));
    let notes: Vec<_> = facts.into_iter().map(Note::Fact).chain(seen).collect();
    let mut writes = Vec::new();
    if cx.runs.is_shared && past_limit.is_none() {
        writes.extend((!notes.is_empty()).then(|| Write::Notes(notes.clone())));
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
            cx.runs.state(open.live.as_deref()).add(notes);
            cx.effects.extend(remainder.map(|(id, remainder)| Effect::KeepRemainder(open.clone(), id, remainder)));
        }
        cx.effects.extend((record.status == Status::ProxyError).then_some(Effect::Refuse));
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

pub fn rpc_error<'a>(cx: &mut Context<'a>, open: &Arc<OpenCall>, error: Json<'a>) {
    judge_unread(cx, open, Status::RpcError, move |cx, open, _| {
        settle(cx, open, Vec::new(), move |cx, open, _| {
            records::end(cx, open, (Status::RpcError, &error.get("message").unwrap_or(error).to_text()));
            cx.edit(cx.runs.with(open.live.as_deref(), |engine, run, facts| engine.treat_error(run, error, facts)));
        });
    });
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
    judge_unread(cx, open, status, move |cx, open, _| {
        let was_due = is_success && engine.policy.guides_success_of(&open.call.tool);
        let obstacle =
            obstacle.or(was_due.then_some("guidance has no place in an answer that is neither JSON nor text"));
        records::write(cx, open, engine.untreated(&open.call, status, obstacle, cx.now), false);
    });
}

/// A tool of ours has answered. Over plain HTTP there is no `request`.
pub fn read_back<'a>(
    cx: &mut Context<'a>,
    open: &Arc<OpenCall>,
    request: Option<&'a Arc<Pending>>,
    (status, texts): (Status, Vec<String>),
) {
    let engine = cx.runs.engine(open.live.as_deref());
    let step = engine.step(&open.call, None, status != Status::Ok).filter(|_| !status.is_fault());
    judge(cx, open, step, move |cx, open, _| {
        records::write(cx, open, engine.read_back_record(&open.call, status, &texts, cx.now), false);
        request.inspect(|request| cx.session.pending.remove(request));
        let as_rpc =
            |it: &Arc<Pending>| rpc::result(&it.id, &mcp::tool_result(&texts, status != Status::Ok, it.modern));
        cx.emit(Effect::Reply(request.map_or_else(|| texts.join("\n"), as_rpc)));
        cx.effects.extend((status != Status::Ok).then_some(Effect::Refuse));
    });
}
