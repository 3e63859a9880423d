//! The part of a result's pass in which rules change its data: strip and shape in the policy's order, and the cap last.

use std::cell::{Cell, RefCell};

use super::flow;
use super::operation::OperationKind;
use super::pass::{Failure, Pass};
use crate::policy::{Action, Delivery, Pick, Provenance, Rule};
use crate::record::state::{Datum, Fact};
use crate::record::{Echo, FaultKind};
use crate::result::{Carrier, Edited, ResultView};
use crate::rewrite::cap;
use crate::rewrite::provenance::Picked;
use crate::rewrite::rules::{server_guidance, ui_copy};
use crate::rewrite::shape::{self, Shape};
use crate::rewrite::values::Values;
use crate::rewrite::{imitation, text_only, write_back};
use crate::wire::json::{Edit, Json, ParseError, quote};

/// What shaping rules would do to the result as it came.
type Foreseen<'p> = Vec<(&'p Action, Vec<Edit>)>;

impl Pass<'_, '_> {
    /// `read` are the values as they came, and `values` as the agent is to see them.
    pub fn apply_rules(&mut self, read: &Values, values: &Values, data: &mut Edited) -> Result<(), Failure> {
        let (engine, call, mut foreseen) = (self.engine, self.call, Foreseen::new());
        // Whether a rule triggers is judged on the result as it came, so that it does not depend on the cell.
        let is_due = |rule: &&Rule| rule.tool.matches(call.callee()) && self.holds(&rule.when, &rule.label());
        let due: Vec<_> = engine.policy.used_rules().filter(is_due).collect();
        let is_rpc_error = self.is_rpc_error();
        let fits = |action: &Action| !is_rpc_error || matches!(action, Action::Cap(_));
        for rule in &due {
            if rule.actions.iter().any(|action| fits(action) && self.triggers(action, read, &mut foreseen)) {
                self.record.triggered.push(rule.label());
            }
        }
        let is_due =
            |(rule, action): &(&Rule, &Action)| fits(action) && due.iter().any(|other| other.name == rule.name);
        let actions = || engine.actions(call.run.as_deref()).filter(is_due);
        let for_ui = self.original.is_mcp() && actions().any(|(_, action)| matches!(action, Action::UiCopy));
        let full = for_ui.then(|| data.with(ui_copy::full));
        let mut caps = Vec::new();
        for (rule, action) in actions() {
            match (action, shape::of(action)) {
                (_, Some(shape)) => {
                    let is_as_foreseen = !data.is_changed() && !self.separates();
                    let known = foreseen.iter().position(|(other, _)| std::ptr::eq(*other, action) && is_as_foreseen);
                    let edits = known.map(|at| foreseen.swap_remove(at).1);
                    match edits.or_else(|| data.with(|view| self.edits(shape, view, values, self.separates()))) {
                        Some(edits) => self.shape(rule, shape, edits, data)?,
                        None => self.record.withheld.push(rule.label()),
                    }
                }
                (Action::ServerGuidance(pick), _) => self.separate(rule, pick, values, data)?,
                (Action::Cap(cap), _) => caps.push((rule, cap)),
                _ => {}
            }
        }
        self.deliver(data)?;
        self.apply_caps(&caps, data)?;
        self.record.applied.dedup();
        self.record.unfit.retain(|rule| !self.record.applied.contains(rule));
        self.record.unfit.dedup();
        if let Some(full) = full.filter(|full| *full != data.with(ui_copy::full)) {
            data.change(|view| ui_copy::attach(view, &full))?;
        }
        Ok(())
    }

    fn triggers<'p>(&mut self, action: &'p Action, read: &Values, foreseen: &mut Foreseen<'p>) -> bool {
        match (action, shape::of(action)) {
            (_, Some(shape)) => {
                let edits = self.edits(shape, self.original, read, false).unwrap_or_default();
                !foreseen.push_mut((action, edits)).1.is_empty()
            }
            (Action::Hide, _) => true,
            (Action::Deny(deny), _) => self.args.is_some_and(|args| flow::guarded(deny, args).next().is_some()),
            (Action::Mark(_) | Action::Screen(_), _) => {
                action.values().is_empty() || action.values().iter().any(|&value| read.has(value))
            }
            (Action::Cap(cap), _) => cap::exceeds(self.original, cap),
            (Action::ServerGuidance(pick), _) => {
                server_guidance::is_tainted(self.original, pick, content(read, self.args))
            }
            _ => false,
        }
    }

    /// Whether the arm's provenance applies to what rules quote.
    fn separates(&self) -> bool {
        self.arm.is_some_and(|arm| arm.states_provenance && arm.provenance != Provenance::Off)
    }

    /// `None` if the rule quotes a value that provenance withholds.
    fn edits(&mut self, shape: &dyn Shape, view: &ResultView, values: &Values, separates: bool) -> Option<Vec<Edit>> {
        let (hides, speaks) =
            (self.arm.is_some_and(|arm| arm.alias_data), self.engine.speaks(self.call.run.as_deref()));
        let (gate, is_withheld) = (RefCell::new(&mut self.gate), Cell::new(false));
        let quote = &|picked: Picked, longest: usize| {
            let mut gate = gate.borrow_mut();
            let text = &picked.unchecked().text;
            let cleared = match (&picked, gate.provenance) {
                (Picked::Content(_), Provenance::Quote) if separates => {
                    gate.clear(Picked::Content(Datum::string(shortened(text, longest))))
                }
                (Picked::Content(_), _) if separates => gate.clear(picked),
                _ => {
                    let text = if hides { gate.aliases.all.hide(text) } else { text.to_string() };
                    return Some(shortened(&if speaks { imitation::labelled(&text) } else { text }, longest));
                }
            };
            is_withheld.set(cleared.is_none());
            cleared.map(|cleared| cleared.datum().text.to_string())
        };
        let (args, quotable_args) = (self.args, self.args.filter(|_| self.call.echo != Some(Echo::Verbatim)));
        let edits =
            shape.edits(view, &shape::Call { tool: &self.call.tool, args, quotable_args, values, separates, quote });
        (!is_withheld.get()).then_some(edits)
    }

    fn shape(&mut self, rule: &Rule, shape: &dyn Shape, edits: Vec<Edit>, data: &mut Edited) -> Result<(), ParseError> {
        let reshapes = shape.traits().reshapes;
        if edits.is_empty() {
            self.record.unfit.extend(reshapes.then(|| rule.label()));
            return Ok(());
        }
        if reshapes { self.alter(data, edits) } else { data.change(|_| edits).map(drop) }?;
        self.record.applied.push(rule.label());
        if let Some(shortfall) = shape.shortfall(self.original) {
            self.record.add_fault(FaultKind::Shortfall, format!("{} {shortfall}", rule.label()));
        }
        Ok(())
    }

    /// Makes a change after which the text must not be written back, and has the run remember that.
    pub fn alter(&mut self, data: &mut Edited, edits: Vec<Edit>) -> Result<(), ParseError> {
        let handle = self.remainder.as_ref().map(|(id, _)| &**id);
        let altered = data.change_and_compare(edits, |before, after| write_back::altered(before, after, handle))?;
        self.remember(altered.into_iter().flatten().map(Fact::Altered));
        Ok(())
    }

    /// Gives the result the form that it has in every arm.
    fn deliver(&self, data: &mut Edited) -> Result<bool, ParseError> {
        let text_only = self.engine.policy.delivery == Delivery::Text && !self.is_holdout() && !self.engine.paused;
        match &self.call.kind {
            OperationKind::ToolCall if text_only && self.original.is_mcp() => data.change(text_only::text_only),
            OperationKind::Route { wrap: Some(key) } if self.in_cell() => data.change(|view| {
                let bare = Some(view.root).filter(|json| view.carrier == Carrier::JsonBody && !json.is_object());
                bare.map(|json| json.replace(format!("{{{}:{}}}", quote(key), json.raw()))).into_iter().collect()
            }),
            _ => Ok(false),
        }
    }

    fn separate(&mut self, rule: &Rule, pick: &Pick, values: &Values, data: &mut Edited) -> Result<(), ParseError> {
        if data.change(|view| server_guidance::separate(view, pick, content(values, self.args), &mut self.gate))? {
            self.record.applied.push(rule.label());
            self.record.withheld.extend((self.gate.provenance == Provenance::Strict).then(|| rule.label()));
        }
        Ok(())
    }
}

/// On one line, and ending in a mark if it has more than `longest` bytes.
fn shortened(text: &str, longest: usize) -> String {
    let end = text.floor_char_boundary(longest);
    text[..end].replace(['\r', '\n'], " ") + if end < text.len() { "…" } else { "" }
}

/// What anyone may have written: the `content` values, and the call's own arguments.
fn content(values: &Values, args: Option<Json>) -> impl Iterator<Item = Datum> {
    let args = args.into_iter().flat_map(Json::strings).map(Datum::of).filter(|datum| !datum.is_absent());
    values.content().chain(args)
}
