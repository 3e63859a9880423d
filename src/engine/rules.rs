//! The part of a result's pass in which rules change its data: strip and shape in the policy's order, and the cap last.

use std::sync::Arc;

use super::result::{Carrier, Failure, Pass};
use crate::policy::template::Slot;
use crate::policy::{Action, Cap, Pick, Provenance, Rule};
use crate::record::FaultKind;
use crate::record::state::{Datum, Fact};
use crate::result::{Edited, ResultView};
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::cap::{self, notice, rows};
use crate::rewrite::shape::{dedupe, empty, errors, fields, images, lines, render, summary, ui_copy};
use crate::rewrite::values::Values;
use crate::rewrite::{imitation, replace, server_guidance, strip, write_back};
use crate::wire::json::{Edit, Json};

impl<'a> Pass<'a> {
    /// `read` are the values as they came, and `values` as the agent is to see them.
    pub fn apply_rules(&mut self, read: &Values, values: &Values, data: &mut Edited) -> Result<(), Failure> {
        let (engine, call, policy) = (self.engine, self.call, &self.engine.policy);
        let mut found = Vec::new();
        // Whether a rule triggers is judged on the result as it came, so that it does not depend on the cell.
        let is_due = |rule: &&Rule| rule.tool.matches(&call.tool) && self.holds(&rule.when, &rule.label());
        let due: Vec<_> = policy.used_rules().filter(is_due).collect();
        for rule in &due {
            if rule.actions.iter().any(|action| self.triggers(action, read, &mut found)) {
                self.record.triggered.push(rule.label());
            }
        }
        let is_due = |(rule, _): &(&Rule, _)| due.iter().any(|other| std::ptr::eq(*other, *rule));
        let actions = || engine.actions(call.run.as_deref()).filter(is_due);
        let for_ui = self.carrier == Carrier::Mcp && actions().any(|(_, action)| matches!(action, Action::UiCopy));
        let full = for_ui.then(|| data.with(ui_copy::full));
        for (rule, action) in actions() {
            // What a rule would do to the result as it came is what it does, unless something has changed that.
            let known = found.iter().position(|(other, _)| std::ptr::eq(*other, action) && !data.is_changed());
            let known = known.map(|at| found.swap_remove(at).1);
            let edits = |pass: &Self, view: &ResultView| known.unwrap_or_else(|| pass.edits(action, view, values));
            let changed = match action {
                Action::ServerGuidance(pick) => self.separate(rule, pick, values, data)?,
                Action::Errors { classes, keep } => self.instruct(classes, *keep, data)?,
                _ if action.reshapes() => self.alter(data, |pass, data| Ok(data.change(|view| edits(pass, view))?))?,
                _ => data.change(|view| edits(self, view))?,
            };
            self.note(rule, action, changed);
        }
        self.deliver(data)?;
        let caps =
            actions().filter_map(|(rule, action)| if let Action::Cap(cap) = action { Some((rule, cap)) } else { None });
        let caps: Vec<_> = caps.collect();
        let exceeded: Vec<_> = caps.iter().filter(|(_, cap)| data.with(|view| cap::exceeds(view, cap))).collect();
        if let Some((_, first)) = exceeded.first() {
            let (bytes, rows) =
                (caps.iter().filter_map(|(_, cap)| cap.bytes).min(), caps.iter().filter_map(|(_, cap)| cap.rows).min());
            // Only the tightest cap is known to have room for its hint.
            let hint = caps
                .iter()
                .find(|(_, cap)| bytes.is_some() && cap.bytes == bytes)
                .map_or(*first, |(_, cap)| cap)
                .hint
                .clone();
            self.alter(data, |pass, data| pass.cap(&Cap { bytes, rows, hint }, data))?;
            self.record.applied.extend(exceeded.iter().map(|(rule, _)| rule.label()));
        }
        self.record.applied.dedup();
        self.record.unfit.retain(|rule| !self.record.applied.contains(rule));
        self.record.unfit.dedup();
        if let Some(full) = full.filter(|full| *full != data.with(ui_copy::full)) {
            data.change(|view| ui_copy::attach(view, &full))?;
        }
        Ok(())
    }

    /// Adds the edits that it had to work out to `found`.
    fn triggers<'p>(&self, action: &'p Action, read: &Values, found: &mut Vec<(&'p Action, Vec<Edit>)>) -> bool {
        match action {
            Action::Hide => true,
            Action::Cap(cap) => cap::exceeds(self.original, cap),
            Action::ServerGuidance(pick) => {
                !server_guidance::tainted(self.original, pick, &self.content(read)).is_empty()
            }
            Action::Errors { classes, keep } => {
                errors::guidance(self.original, classes, self.args).is_some()
                    || keep.is_some_and(|keep| errors::first(self.original, keep).is_some())
            }
            _ => !found.push_mut((action, self.edits(action, self.original, read))).1.is_empty(),
        }
    }

    /// For the actions that are one step, and need nothing of the run.
    fn edits(&self, action: &Action, view: &ResultView, values: &Values) -> Vec<Edit> {
        // Words of ours must not repeat a payload that the agent sent back.
        let args = self.args.filter(|_| self.call.echo != Some(crate::record::Echo::Verbatim));
        match action {
            Action::Strip(pick) => strip::strip(view, pick),
            Action::Replace(pick, with) => replace::replace(view, pick, with, values),
            Action::Dedupe => dedupe::dedupe(view),
            Action::Keep(paths) => fields::keep(view, paths),
            Action::Drop(paths) => fields::drop(view, paths),
            Action::DropLines { pattern, frames } => lines::drop_lines(view, pattern, *frames),
            Action::Render(style) => render::render(view, *style),
            Action::Images if self.carrier == Carrier::Mcp => images::images(view),
            Action::Empty { pattern, hint } => {
                empty::empty(view, pattern.as_ref(), hint.as_deref(), &self.call.tool, args)
            }
            Action::Summary(template) => {
                let aliases = self.arm.filter(|arm| arm.alias_data).map(|_| self.gate.aliases.substitution());
                summary::summary(view, template, |slot| {
                    let text = match slot {
                        Slot::Value(index) => values.0[*index].first()?.unchecked().text.clone(),
                        Slot::Argument(name) => args?.lookup(name)?.to_text().into_owned(),
                    };
                    let text = aliases.as_ref().map_or(text.clone(), |aliases| aliases.text(&text));
                    Some(if self.engine.speaks(self.call.run.as_deref()) { imitation::labelled(&text) } else { text })
                })
            }
            _ => Vec::new(),
        }
    }

    fn note(&mut self, rule: &Rule, action: &Action, changed: bool) {
        if !changed {
            return self.record.unfit.extend(action.reshapes().then(|| rule.label()));
        }
        self.record.applied.push(rule.label());
        if let Action::Replace(pick, _) = action
            && let Some(copy) = replace::missed_copy(self.original, pick)
        {
            let fault = format!("{} found nothing in {copy}, so a host that shows that lacks your words", rule.label());
            return self.record.add_fault(FaultKind::Shortfall, fault);
        }
        let paths = match action {
            Action::Strip(Pick::Path(path)) => std::slice::from_ref(path),
            Action::Keep(paths) | Action::Drop(paths) => paths,
            _ => &[],
        };
        if let Some(copy) = strip::missed_copy(self.original, paths) {
            let fault = format!("{} missed the field in {copy}; try a path with `..`", rule.label());
            self.record.add_fault(FaultKind::Shortfall, fault);
        }
    }

    /// Makes a change after which the text must not be written back, and has the run remember that.
    fn alter(
        &mut self,
        data: &mut Edited,
        change: impl FnOnce(&mut Self, &mut Edited) -> Result<bool, Failure>,
    ) -> Result<bool, Failure> {
        let before = data.with(write_back::texts);
        let changed = change(self, data)?;
        if changed {
            self.facts
                .extend(write_back::altered(&before, &data.with(write_back::texts)).into_iter().map(Fact::Altered));
        }
        Ok(changed)
    }

    fn cap(&mut self, cap: &Cap, data: &mut Edited) -> Result<bool, Failure> {
        let remainder = data.with(|view| Remainder::new(view, cap.bytes));
        let budget = self.engine.policy.remainders.bytes;
        if remainder.text.len() > budget {
            return Err(Failure::TooLargeToKeep(budget));
        }
        // A task's result that is delivered again gets the same handle.
        let run = self.call.run.as_ref().map_or("", |run| &run.id);
        let digest = blake3::hash(remainder.text.as_bytes()).to_hex();
        let handle = self
            .engine
            .handle(run, &self.engine.redactor.mint(&["handle", run, &remainder.page_size.to_string(), &digest])[..11]);
        let notice = |cut: &_| {
            notice::notice(&handle, remainder.pages(), cap.hint.as_deref(), self.carrier != Carrier::Mcp, cut)
        };
        let cut = data.with(|whole| {
            let mut fewer = Edited::new(whole);
            fewer.change(|view| cap.rows.map(|rows| rows::first(view, rows)).unwrap_or_default())?;
            // A plain HTTP body has a blank line after the notice, and between any other blocks.
            let between = if self.carrier == Carrier::Mcp { 0 } else { 2 * whole.texts.len() };
            let edits = fewer.with(|view| cap::cut(whole, view, cap.bytes.map(|bytes| bytes - between), notice));
            Ok::<_, Failure>(fewer.finish(edits))
        })?;
        self.remainder = Some((handle, Arc::new(remainder)));
        Ok(data.change(|_| cut)?)
    }

    fn instruct(
        &mut self,
        classes: &[crate::policy::ErrorClass],
        keep: Option<usize>,
        data: &mut Edited,
    ) -> Result<bool, Failure> {
        let guidance = data.with(|view| errors::guidance(view, classes, self.args));
        let (edits, count) = data.with(|view| errors::first(view, keep?)).unzip();
        data.change(|_| edits.unwrap_or_default())?;
        let words = guidance.into_iter().chain(count).collect::<Vec<_>>().join(" ");
        Ok(!words.is_empty() && data.change(|view| errors::say(view, &words))?)
    }

    /// What anyone may have written: the `content` values, and the call's own arguments.
    fn content(&self, values: &Values) -> Vec<Datum> {
        let args = self.args.into_iter().flat_map(Json::strings).map(Datum::of).filter(|datum| !datum.is_absent());
        values.content().cloned().chain(args).collect()
    }

    fn separate(&mut self, rule: &Rule, pick: &Pick, values: &Values, data: &mut Edited) -> Result<bool, Failure> {
        let content = self.content(values);
        let changed = data.change(|view| server_guidance::separate(view, pick, &content, &mut self.gate))?;
        if changed && self.gate.provenance == Provenance::Strict {
            self.record.withheld.push(rule.label());
        }
        Ok(changed)
    }
}
