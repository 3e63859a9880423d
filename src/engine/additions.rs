//! The part of a result's pass that adds handles and guidance.

use super::pass::Pass;
use crate::policy::{Channel, Placement, Value};
use crate::record::FaultKind;
use crate::result::{Carrier, Edited, ResultView};
use crate::rewrite::addition::Addition;
use crate::rewrite::guidance::{self, Filled};
use crate::rewrite::placement::{self, Obstacle};
use crate::rewrite::values::Values;
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, Edit};

impl<'a> Pass<'a, '_> {
    /// Edits to `data`.
    pub fn add(&mut self, values: &Values, data: &Edited) -> Vec<Edit> {
        let (rules_applied, fences) = (self.record.applied.len(), self.gate.fences);
        let mut addition = self.arm.map(Addition::new);
        self.add_handles(values, &mut addition);
        self.add_guidance(values, &mut addition);
        let Some(addition) = addition.filter(|addition| !addition.is_empty()) else { return Vec::new() };
        let (fenced, shares_key) = (self.gate.fences > fences, self.inner != Inner::Server);
        let addition = Addition { fenced, shares_key, follows_notice: self.remainder.is_some(), ..addition };
        let text = addition.text();
        match data.with(|view| self.place(view, &addition, &text)) {
            Ok(mut edits) => {
                let without_secrets = |text: &str| self.engine.without_secrets(text, &self.secrets(values));
                self.record.shown = Some(addition.handles.fill(&text, &mut edits, without_secrets));
                edits
            }
            Err(obstacle) => {
                let remedy = match &obstacle {
                    Obstacle::StructuredIsNoObject if self.original.is_mcp() => "set delivery = \"text\"",
                    Obstacle::StructuredIsNoObject => "set the route's `wrap`",
                    Obstacle::TextIsNoObject => "choose another `place`",
                    Obstacle::KeyIsTaken(_) => "choose another `field`",
                };
                self.record
                    .add_untreated(format!("handles and guidance had no place in the answer; {remedy} ({obstacle})"));
                self.record.applied.truncate(rules_applied);
                Vec::new()
            }
        }
    }

    /// Words that stood in one copy only would reach the model under some hosts and not under others, so they go into all
    /// copies or none. Only our own block settles for the text.
    fn place(&mut self, view: &ResultView, addition: &Addition, text: &str) -> Result<Vec<Edit>, Obstacle> {
        let structured = match placement::in_structured(view, addition) {
            Err(obstacle) if view.is_mcp() && addition.arm.place == Placement::Block => {
                let fault = format!("handles and guidance stood in the text only: {obstacle}; set delivery = \"text\"");
                self.record.add_fault(FaultKind::Shortfall, fault);
                None
            }
            placed => placed?,
        };
        let has_text = view.carrier != Carrier::JsonBody;
        let in_text = if has_text { placement::in_text(view, addition, text)? } else { None };
        Ok(structured.into_iter().chain(in_text).collect())
    }

    fn add_handles(&mut self, values: &Values, addition: &mut Option<Addition<'a>>) {
        let policy = &self.engine.policy;
        for (index, Value { name, .. }) in policy.values.iter().enumerate() {
            if !values.has(index) || !policy.arms.iter().any(|arm| arm.handles.contains(&index)) {
                continue;
            }
            let label = format!("handles.{name}");
            self.record.triggered.push(label.clone());
            let Some(addition) = addition.as_mut().filter(|it| it.arm.handles.contains(&index)) else { continue };
            let mut is_withheld = false;
            let cleared = values.of(index).map(|picked| {
                self.notes.add(self.gate.take_many_fences().into_iter().flatten(), self.known);
                self.gate.clear(picked)
            });
            let has_some = addition.handles.add(name, cleared.inspect(|it| is_withheld |= it.is_none()).flatten());
            self.record.withheld.extend(is_withheld.then(|| label.clone()));
            self.record.applied.extend(has_some.then_some(label));
        }
    }

    fn add_guidance(&mut self, values: &Values, addition: &mut Option<Addition>) {
        let policy = &self.engine.policy;
        let restored = self.call.restored.as_deref().and_then(|args| Doc::parse(args).ok());
        // An alias that the agent sent stands for the original, and the gate sees that.
        let args = restored.as_ref().map(Doc::root).or(self.args);
        for (index, guidance) in
            policy.guidance.iter().enumerate().filter(|(_, it)| it.tool.matches(self.call.callee()))
        {
            let label = guidance.label();
            let fires = self.holds(&guidance.when, &label);
            let Some(cited) = fires.then(|| guidance::cited(guidance, values, args)).flatten() else { continue };
            self.record.triggered.push(label.clone());
            let is_shown = |it: &&mut Addition| it.arm.channel == Channel::Result && it.arm.guidance.contains(&index);
            let Some(addition) = addition.as_mut().filter(is_shown) else { continue };
            match cited.into_iter().map(|picked| self.gate.clear(picked)).collect() {
                Some(cited) => {
                    addition.guidance.push(Filled { policy, guidance, cited }.render(addition.arm));
                    self.record.applied.push(label);
                }
                None => self.record.withheld.push(label),
            }
        }
    }
}
