//! What must be kept before a result is released: what the run is to remember, what a cap cut, and the record.

use super::ledger::OpenCall;
use super::unanswered::{LEFT, blame_the_wait};
use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::delivery::Event;
use crate::engine::{Note, Treated, stored_bytes};
use crate::record::fault::REFUSED;
use crate::record::state::Fact;
use crate::record::{self, FaultKind, Record, Status};
use crate::store::runs::LiveRun;
use crate::store::valkey::{Appends, Owner};
use crate::transport::limits::{Limit, limits};
use crate::transport::metrics::METRICS;
use crate::wire::json::Edit;

/// What a treatment needed could not be kept, so its edits must not be made.
pub struct Unkept {
    /// Why the result is held back, if it is. Otherwise it passes as it came.
    pub held_back: Option<String>,
}

/// A call whose client may leave while the store is asked.
struct Concluding<'a>(&'a Relay, &'a OpenCall);

impl Drop for Concluding<'_> {
    fn drop(&mut self) {
        self.0.end(self.1, Status::Cancelled, LEFT);
    }
}

impl Relay {
    /// Carries out the effects of a treatment, and returns its edits.
    pub async fn conclude(&self, open: &OpenCall, treated: Treated) -> Result<Vec<Edit>, Unkept> {
        let (Treated { edits, mut record, facts, remainder, paused }, live) = (treated, open.live.as_deref());
        let (_concluding, engine) = (Concluding(self, open), self.engine(live));
        self.note_pause(live, paused);
        let needed = !facts.is_empty() || remainder.is_some();
        let crowded =
            !facts.is_empty() && stored_bytes() + facts.iter().map(Fact::bytes).sum::<usize>() > limits().stored;
        let mut failure = crowded.then(|| Limit::Stored.refuses("it").to_string());
        let mut notes: Vec<_> = facts.into_iter().map(Note::Fact).collect();
        let seen = live.is_some() && self.is_tapped() && !open.is_settled();
        notes.extend(seen.then(|| Note::Event(Event::of(&record))));
        if let Some(store) = self.store() {
            let (owner, mut appends) = (self.owner(live, &engine.policy), Appends::default());
            if !crowded {
                appends.notes(owner, &notes);
                remainder
                    .iter()
                    .for_each(|(handle, remainder)| appends.remainder(owner, handle, remainder, &open.call.again()));
            }
            open.shared
                .iter()
                .filter(|_| !open.is_settled())
                .for_each(|under| appends.settle(owner.policy, under, &open.call));
            match if appends.is_empty() { Ok(true) } else { Box::pin(store.append(appends)).await } {
                Ok(true) => {}
                Ok(false) => drop(open.claim()),
                Err(cause) if needed => failure = failure.or(Some(cause.to_string())),
                Err(cause) => record.add_fault(FaultKind::Shortfall, cause.to_string()),
            }
        }
        if let Some(cause) = failure {
            let held_back = engine.take_back(open.call.run.as_deref(), &mut record, &cause);
            self.record(open, record);
            return Err(Unkept { held_back });
        }
        self.state(live).add(notes);
        if let Some((handle, remainder)) = remainder {
            self.shelve(open, handle, open.call.again(), remainder, engine.policy.remainders.keep);
        }
        if open.claim() {
            self.write_call(live, record);
        }
        Ok(edits)
    }

    /// Writes the call's record, unless it has one.
    pub fn record(&self, open: &OpenCall, record: record::Call) {
        if open.claim() {
            if let Some(live) = open.live.as_deref().filter(|_| self.is_tapped()) {
                self.note_delivery(live, Event::of(&record));
            }
            self.write_call(open.live.as_deref(), record);
        }
    }

    fn write_call(&self, live: Option<&LiveRun>, record: record::Call) {
        METRICS.call(live.map_or(("", ""), |live| live.edition.engine(false).cell_names(&live.run)), &record);
        self.trace.write(&Record::Call(Box::new(record)));
    }

    pub fn end(&self, open: &OpenCall, status: Status, cause: &str) {
        if !open.is_settled() {
            let mut record = self.engine(open.live.as_deref()).ended(&open.call, status, cause, now());
            if status == Status::Cancelled {
                blame_the_wait(&mut record);
            }
            self.record(open, record);
        }
    }

    /// Has the run remember what the model's side is to know, with nobody waiting for the store.
    pub fn note_delivery(&self, live: &LiveRun, event: Event) {
        let notes = vec![Note::Event(event)];
        if let Some(store) = self.store() {
            let mut appends = Appends::default();
            appends.notes(Owner::of(live), &notes);
            store.append_behind(appends);
        }
        live.state.add(notes);
    }

    /// Counts something that went wrong outside any one call.
    pub fn flag(&self, link: &Link, kind: FaultKind, fault: &str) {
        self.flag_run(self.peek(link, None).as_deref(), kind, fault);
    }

    /// The request may have been a call, so that its run's failure would not be the agent's.
    pub fn flag_refusal(&self, link: &Link, cause: impl std::fmt::Display) {
        self.flag(link, FaultKind::Refused, &format!("{REFUSED}: {cause}"));
    }

    pub(super) fn flag_run(&self, live: Option<&LiveRun>, kind: FaultKind, fault: &str) {
        METRICS.faults.inc();
        self.write_fault(live, kind, fault);
    }

    pub(super) fn write_fault(&self, live: Option<&LiveRun>, kind: FaultKind, fault: &str) {
        let (run, experiment) = (live.map(|live| live.run.id.clone()), Some(self.engine(live).policy.name.clone()));
        self.trace.write(&Record::Fault(record::Fault {
            run,
            experiment,
            at_us: Some(now()),
            ..record::Fault::new(kind, fault)
        }));
    }
}
