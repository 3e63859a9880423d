//! The part of a result's pass that adds handles and guidance.

use super::data::Data;
use super::result::{Carrier, Pass};
use crate::policy::Channel;
use crate::rewrite::addition::{self, Addition};
use crate::rewrite::guidance::{self, Filled};
use crate::rewrite::values::Values;
use crate::wire::json::{Doc, Edit};

impl<'a> Pass<'a> {
    /// Edits to `data`.
    pub fn add(&mut self, values: &Values, data: &Data) -> Vec<Edit> {
        let (rules_applied, fences) = (self.record.applied.len(), self.gate.fences.len());
        let mut addition = Addition { disclaimer: self.arm.is_some_and(|arm| arm.disclaimer), ..Default::default() };
        self.add_handles(values, &mut addition);
        self.add_guidance(values, &mut addition);
        addition.fenced = self.gate.fences.len() > fences;
        if addition.is_empty() {
            return Vec::new();
        }
        if let Some(obstacle) = data.with(|copies| addition::obstacle(copies, addition::KEY)) {
            if self.carrier != Carrier::Mcp {
                self.record
                    .faults
                    .push("handles and guidance had no place in the answer; set the route's `wrap`".into());
                self.record.applied.truncate(rules_applied);
                return Vec::new();
            }
            self.record
                .faults
                .push(format!("handles and guidance stood in the text only: {obstacle}; set delivery = \"text\""));
        }
        let text = addition.text();
        self.record.shown = Some(self.engine.redactor.text_without(&text, &self.secrets(values)));
        data.with(|copies| addition::put_first(copies, &text, addition::KEY, || addition.structured()))
    }

    fn add_handles(&mut self, values: &Values, addition: &mut Addition<'a>) {
        let policy = &self.engine.policy;
        for (index, found) in values.0.iter().enumerate() {
            if found.is_empty() || !policy.arms.iter().any(|arm| arm.handles.contains(&index)) {
                continue;
            }
            let name = &policy.values[index].name;
            let label = format!("handles.{name}");
            self.record.triggered.push(label.clone());
            if !self.arm.is_some_and(|arm| arm.handles.contains(&index)) {
                continue;
            }
            let cleared: Vec<_> = found.iter().filter_map(|picked| self.gate.clear(picked)).collect();
            if cleared.len() < found.len() {
                self.record.withheld.push(label.clone());
            }
            if !cleared.is_empty() {
                self.record.applied.push(label);
                addition.handles.push((name, cleared));
            }
        }
    }

    fn add_guidance(&mut self, values: &Values, addition: &mut Addition) {
        let policy = &self.engine.policy;
        let restored = self.call.restored.as_deref().and_then(|args| Doc::parse(args).ok());
        // An alias that the agent sent stands for the original, and the gate sees that.
        let args = restored.as_ref().map(Doc::root).or(self.args);
        for (index, guidance) in policy.guidance.iter().enumerate().filter(|(_, it)| it.tool.matches(&self.call.tool)) {
            let Some(cited) = guidance::fires(guidance, self.original, values, args) else { continue };
            let label = format!("guidance.{}", guidance.name);
            self.record.triggered.push(label.clone());
            let Some(arm) = self.arm.filter(|arm| arm.channel == Channel::Result && arm.guidance.contains(&index))
            else {
                continue;
            };
            match cited.iter().map(|picked| self.gate.clear(picked)).collect() {
                Some(cited) => {
                    addition.advice.push(Filled { policy, guidance, cited }.render(arm.format));
                    self.record.applied.push(label);
                }
                None => self.record.withheld.push(label),
            }
        }
    }
}
