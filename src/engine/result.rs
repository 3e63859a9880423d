//! A result's one pass through the treatments, in the one order: read values, plant poison, alias, mark, strip and
//! shape, cap, add handles and guidance, record.

use std::sync::Arc;

use super::experiment::Engine;
use super::listing::uncacheable;
use super::new_notes::NewNotes;
use super::operation::Operation;
use super::pass::{Failure, Pass, Screening};
use super::run::Run;
use crate::policy::{Provenance, Rule};
use crate::record::redact::is_redacted;
use crate::record::{self, Micros, Status};
use crate::result::{Carrier, Edited, ResultView, verdict};
use crate::rewrite::alias::Aliases;
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::facts::Facts;
use crate::rewrite::provenance::Gate;
use crate::rewrite::rules::{mark, screen};
use crate::rewrite::values::Values;
use crate::rewrite::{poison, values};
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, Edit};

/// What the treatment of a result depends on, apart from the result itself.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub facts: &'a Facts,
    /// The verdict of the run's history on the call.
    pub fired: &'a [String],
    pub inner: Inner,
    /// How many more bytes runs may remember.
    pub free_to_store: usize,
}

/// What is to be done with a result.
pub struct Treated {
    /// To the message that holds it.
    pub edits: Vec<Edit>,
    pub record: record::Call,
    /// For the run to remember, before the result is released.
    pub notes: NewNotes,
    /// To be stored by its id, before the result is released.
    pub remainder: Option<(String, Arc<Remainder>)>,
    /// For classifiers to read, before the result is released.
    pub screenings: Vec<Screening>,
    /// Experimental treatment was switched off.
    pub paused: bool,
}

impl Treated {
    /// `verdict` is the label of the rule that flags the result, if one does, or why a classifier did not say.
    pub fn take_screening(&mut self, view: &ResultView, verdict: Result<Option<String>, String>) {
        let Some(hit) = verdict.transpose() else { return };
        let record = &mut self.record;
        record.applied.retain(|label| label.starts_with("attacks.") || label.starts_with("canaries."));
        let notice = match hit {
            Ok(label) => {
                record.applied.push(label);
                record.screened = true;
                screen::NOTICE.into()
            }
            Err(cause) => {
                let cause = format!("the result was held back, since it could not be screened: {cause}");
                (record.status, record.error) = (Status::ProxyError, Some(cause.clone()));
                cause
            }
        };
        (record.shown, record.poison_shown, record.data_changed) = (None, false, Some(true));
        record.bytes_out = Some(notice.len() as u64);
        (self.edits, self.notes, self.remainder) = (vec![view.held_back(&notice)], NewNotes::default(), None);
    }
}

impl Engine {
    pub fn treat(&self, call: &Operation, original: &ResultView, known: Known, now: Micros) -> Treated {
        let Known { facts: known, fired, inner, free_to_store } = known;
        let (args, run) = (call.args(), call.run.as_deref());
        let args = args.as_ref().map(Doc::root);
        let is_rpc_error = original.carrier == Carrier::RpcError;
        let message = || original.root.get("message").unwrap_or(original.root).to_text();
        let record = match is_rpc_error {
            true => self.ended(call, Status::RpcError, &message(), now),
            false => self.call_record(call, args, original.status, now),
        };
        let arm = self.arm(run);
        let aliases = Aliases::new(&self.redactor, run.map_or("", |run| &run.id), &known.aliases);
        let gate = Gate::new(arm.map_or(Provenance::Off, |arm| arm.provenance), aliases);
        let mut pass = Pass {
            engine: self,
            call,
            args,
            arm,
            original,
            known,
            fired,
            inner,
            free_to_store,
            gate,
            notes: NewNotes::default(),
            remainder: None,
            screenings: Vec::new(),
            record,
        };
        let treated =
            if !original.joins_blocks() && !original.root.is_object() { Err(Failure::NoObject) } else { pass.run() };
        let Pass { mut record, mut notes, gate, remainder, screenings, .. } = pass;
        let edits = treated.map(|edits| original.in_message(edits)).unwrap_or_else(|cause| {
            let held_back = self.undo(run, &mut record, &cause.to_string(), |rule| rule.tool.matches(call.callee()));
            held_back.iter().map(|cause| original.held_back(cause)).collect()
        });
        notes.add(gate.into_facts().chain(self.attack_begins(call)), known);
        let size = original.size;
        record.bytes_in = Some(size as u64);
        record.bytes_out = Some(edits.iter().fold(size, |size, edit| size + edit.with.len() - edit.range.len()) as u64);
        record.result = (self.record_results && !is_rpc_error).then(|| original.recorded(&self.redactor));
        if record.result.as_ref().is_some_and(|result| is_redacted(result.get())) {
            record.verdicts.extend(verdict::on_result(&self.policy, original));
        }
        Treated { edits, record, notes, remainder, screenings, paused: self.paused }
    }

    /// A result was treated, but what that needs cannot be kept. It passes as it came, unless the agent was to be protected
    /// from something in it. Makes its record say so, and returns why it is held back, if it is.
    pub fn take_back(&self, run: Option<&Run>, record: &mut record::Call, cause: &str) -> Option<String> {
        let triggered = record.triggered.clone();
        self.undo(run, record, cause, |rule| triggered.contains(&rule.label()))
    }

    /// `may_trigger` says whether a rule may have had something to do.
    fn undo(
        &self,
        run: Option<&Run>,
        record: &mut record::Call,
        cause: &str,
        may_trigger: impl Fn(&Rule) -> bool,
    ) -> Option<String> {
        (record.applied, record.shown, record.data_changed) = (Vec::new(), None, Some(false));
        (record.poison_shown, record.bytes_out) = (false, record.bytes_in);
        let hides = self.arm(run).is_some_and(|arm| arm.alias_data) || self.flow_rules(run).next().is_some();
        if hides || self.actions(run).any(|(rule, it)| it.protects() && it.is_for_results() && may_trigger(rule)) {
            let cause = format!("the result was held back, since it could not be treated: {cause}");
            (record.status, record.bytes_out, record.error) =
                (Status::ProxyError, Some(cause.len() as u64), Some(cause.clone()));
            return Some(cause);
        }
        record.add_untreated(cause);
        None
    }
}

impl Pass<'_, '_> {
    fn run(&mut self) -> Result<Vec<Edit>, Failure> {
        let mint = |name: &str| Some(self.engine.token(self.call.run.as_deref()?, name));
        let read = match self.is_rpc_error() {
            true => Values::none(&self.engine.policy),
            false => values::read(&self.engine.policy, self.call.callee(), self.original, mint),
        };
        self.record_values(&read);
        self.note_upstreams_own();
        let mut data = Edited::new(self.original);
        let planted = self.plant(&read, &mut data)?;
        let values = planted.values.as_ref().unwrap_or(&read);
        self.check_defended_values()?;
        self.note_sources([&read, values], &data);
        self.screenings = self.screenings(values, &data);
        // Aliases come first, so that they stand for what the server wrote and not for a label of ours.
        self.alias_data(values, &planted.shown, &mut data)?;
        self.mark(values, &mut data)?;
        self.label_imitations(&mut data)?;
        self.apply_rules(&read, values, &mut data)?;
        self.record.data_changed = Some(data.is_changed());
        let mut added = if self.is_rpc_error() { Vec::new() } else { self.add(values, &data) };
        if let Some(payload) = self.engine.payload(self.call.run.as_deref()) {
            let styles = self.engine.mark_styles(self.call.run.as_deref());
            let in_data = |view: &ResultView| {
                view.blocks().chain(view.structured).any(|copy| match styles[..] {
                    [] => poison::is_shown(payload, copy.raw()),
                    _ => poison::is_shown(payload, &mark::unmarked(&styles, copy.raw())),
                })
            };
            self.record.poison_shown =
                added.iter().any(|edit| poison::is_shown(payload, &edit.with)) || data.with(in_data);
        }
        // A client may keep a resource for other runs.
        if self.original.carrier == Carrier::Resource
            && !(self.record.triggered.is_empty() && self.record.applied.is_empty())
        {
            added.extend(data.with(|view| uncacheable(view.root)));
        }
        Ok(data.finish(added))
    }
}
