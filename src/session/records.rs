//! What a session writes into the trace.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::call::OpenCall;
use super::caller::Caller;
use super::effect::{Context, Effect, Write};
use super::runs::Sharing;
use crate::base::clock::micros;
use crate::base::limits::Limit;
use crate::engine::{Batch, Cell, LiveRun, NewNotes, Note, delivery};
use crate::record::fault::{PAUSED, REFUSED, UNTREATED};
use crate::record::state::Fact;
use crate::record::{self, Begun, Fault, FaultKind, Record, Status};

/// A call is noted in the trace once it has taken this long. Quick calls are spared the second write.
pub const LINGERS_AFTER: Duration = Duration::from_millis(250);

/// Writes the call's record, unless it has one. The model's side is told of it, unless it `was_noted` for that already.
pub fn write(cx: &mut Context, open: &OpenCall, record: record::Call, was_noted: bool) {
    if !open.claim(cx.now) {
        return;
    }
    if let Some(live) = open.live.as_ref().filter(|_| !was_noted && cx.runs.is_tapped()) {
        note_delivery(cx, live, delivery::Event::of(&record));
    }
    if !record.faults.is_empty() {
        cx.runs.faults.fetch_add(1, Relaxed);
    }
    cx.emit(Effect::Record(Record::Call(Box::new(record)), open.live.clone()));
}

/// Records a call that we answer with `text`.
pub fn answered(cx: &mut Context, open: &OpenCall, status: Status, text: &str) {
    write(cx, open, cx.runs.engine(open.live.as_deref()).answered(&open.call, status, text, cx.now), false);
}

/// Records a call that ends without a result.
pub fn end(cx: &mut Context, open: &OpenCall, (status, cause): (Status, &str)) {
    if !open.is_settled() {
        let mut record = cx.runs.engine(open.live.as_deref()).ended(&open.call, status, cause, cx.now);
        if status == Status::Cancelled {
            blame_the_wait(&mut record);
        }
        write(cx, open, record, false);
    }
}

/// The agent got a result that we could not read. If any cell would have treated it, the run is no evidence in any.
pub fn end_unread(cx: &mut Context, open: &OpenCall, status: Status, cause: &str) {
    let (engine, tool) = (cx.runs.engine(open.live.as_deref()), open.call.callee());
    let mut record = engine.ended(&open.call, status, cause, cx.now);
    if engine.policy.treats(tool) || (engine.guards(open.call.run.as_deref()) && engine.policy.poisons(tool)) {
        record.add_untreated(cause);
    }
    write(cx, open, record, false);
}

/// A client that leaves at once has changed its mind. One that has waited may have given up on the upstream.
pub fn blame_the_wait(record: &mut record::Call) {
    if record.duration_us >= Some(micros(LINGERS_AFTER)) {
        record.add_fault(FaultKind::Unanswered, "the client gave up waiting for the upstream");
    }
}

/// If this process is killed now, the trace shows that these calls were not the agent's to finish.
pub fn note_lingering(cx: &mut Context) {
    let began_before = cx.now.saturating_sub(micros(LINGERS_AFTER));
    let is_due =
        |open: &Arc<OpenCall>| open.call.at < began_before && !open.is_settled() && !open.noted.swap(true, Relaxed);
    for open in cx.session.pending.open_calls().into_iter().chain(cx.session.suspended.all()).filter(is_due) {
        let Some(live) = &open.live else { continue };
        let (run, experiment) = (live.run.id.clone(), Some(live.loaded.policy().name.clone()));
        let begun = Begun { run, experiment, tool: open.call.tool.clone(), at_us: open.call.at };
        cx.emit(Effect::Record(Record::Begun(begun), None));
    }
}

/// Has the run remember what the model's side is to know, with nobody waiting for the store.
pub fn note_delivery(cx: &mut Context, live: &Arc<LiveRun>, event: delivery::Event) {
    let notes = vec![Note::Event(event)];
    if cx.runs.is_in_fleet() {
        cx.emit(Effect::Append(Some(live.clone()), vec![Write::Notes(Batch::Plain(notes.clone()))]));
    }
    live.state.add(notes);
}

/// Has the run remember what came with no call. If there is no room, the trace says that it lacks its treatment.
pub fn remember(cx: &mut Context, live: &Arc<LiveRun>, facts: Vec<Fact>) {
    let notes = NewNotes::of(facts, &live.state.facts());
    if notes.bytes > cx.runs.limits.free_to_store() {
        let cause = cx.runs.limits.refuse(Limit::Stored, "what a defence needs to remember").cause;
        return write_fault(cx, Some(live), FaultKind::Untreated, &cause);
    }
    if cx.runs.sharing != Sharing::Nobody && notes.has_facts {
        cx.emit(Effect::Append(Some(live.clone()), Write::notes(notes.batches.clone())));
    }
    live.state.add(notes.into_notes());
}

/// The run was just served by an engine that is `paused`, or not. The trace says so once, since the run is then no evidence
/// about its cell.
pub fn note_pause(cx: &mut Context, live: Option<&LiveRun>, paused: bool) {
    if live.is_some_and(|live| paused && live.run.cell != Cell::Holdout && !live.paused.swap(true, Relaxed)) {
        write_fault(cx, live, FaultKind::Untreated, PAUSED);
    }
}

/// Guidance may have come too often or not at all, so the run is no evidence about its arm, whichever that is.
pub fn doubt_history(cx: &mut Context, live: &LiveRun, cause: &str) {
    if live.run.cell != Cell::Holdout {
        let fault = format!("{UNTREATED}, as far as that needs its run's earlier calls: {cause}");
        flag_run(cx, Some(live), FaultKind::Untreated, &fault);
    }
}

/// The request may have been a call, so that its run's failure would not be the agent's.
pub fn flag_refusal(cx: &mut Context, caller: &Caller, cause: &str) {
    flag(cx, caller, FaultKind::Refused, &format!("{REFUSED}: {cause}"));
}

/// Counts something that went wrong outside any one call.
pub fn flag(cx: &mut Context, caller: &Caller, kind: FaultKind, fault: &str) {
    flag_run(cx, cx.runs.peek(&caller.origin, None, cx.now).as_deref(), kind, fault);
}

pub fn flag_run(cx: &mut Context, live: Option<&LiveRun>, kind: FaultKind, fault: &str) {
    cx.runs.faults.fetch_add(1, Relaxed);
    write_fault(cx, live, kind, fault);
}

fn write_fault(cx: &mut Context, live: Option<&LiveRun>, kind: FaultKind, fault: &str) {
    let (run, experiment) = (live.map(|live| live.run.id.clone()), Some(cx.runs.engine(live).policy.name.clone()));
    let fault = Fault { run, experiment, at_us: Some(cx.now), ..Fault::new(kind, fault) };
    cx.emit(Effect::Record(Record::Fault(fault), None));
}
