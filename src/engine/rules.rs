//! The part of a result's pass in which rules change its data.

use super::data::Data;
use super::result::Pass;
use crate::policy::{Action, Pick, Provenance, Rule};
use crate::record::state::Datum;
use crate::rewrite::copies::Copies;
use crate::rewrite::values::Values;
use crate::rewrite::{server_guidance, strip};
use crate::wire::json::{Edit, Json, ParseError};

impl Pass<'_> {
    /// Whether a rule triggers is judged on the result as it came, with the values `read` from that, so that it does
    /// not depend on the cell.
    pub fn apply_rules(&mut self, read: &Values, values: &Values, data: &mut Data) -> Result<(), ParseError> {
        let policy = &self.engine.policy;
        let ours = self.engine.rules(self.call.run.as_deref());
        let others = (0..policy.rules.len()).filter(|rule| !ours.contains(rule) && policy.uses_rule(*rule));
        for index in
            ours.iter().copied().chain(others).filter(|&index| policy.rules[index].tool.matches(&self.call.tool))
        {
            let rule = &policy.rules[index];
            let (mut triggered, mut applied) = (false, false);
            for action in &rule.actions {
                if let Action::ServerGuidance(pick) = action {
                    let content = self.content(read);
                    triggered |=
                        !server_guidance::tainted(self.original, pick, &content.iter().collect::<Vec<_>>()).is_empty();
                    applied |= ours.contains(&index) && self.separate(rule, pick, values, data)?;
                    continue;
                }
                let edits = self.edits(action, self.original);
                triggered |= !edits.is_empty();
                let untouched = !data.is_changed();
                if ours.contains(&index)
                    && data.change(|copies| if untouched { edits } else { self.edits(action, copies) })?
                {
                    applied = true;
                    self.check_both_copies(rule, action);
                }
            }
            let label = || format!("rules.{}", rule.name);
            self.record.triggered.extend(triggered.then(label));
            self.record.applied.extend(applied.then(label));
        }
        Ok(())
    }

    fn edits(&self, action: &Action, copies: &Copies) -> Vec<Edit> {
        match action {
            Action::Strip(pick) => strip::strip(copies, pick),
            Action::StripInstructions(_) | Action::ServerGuidance(_) => Vec::new(),
        }
    }

    fn check_both_copies(&mut self, rule: &Rule, action: &Action) {
        if let Action::Strip(Pick::Path(path)) = action
            && let Some(copy) = strip::missed_copy(self.original, path)
        {
            self.record.faults.push(format!("rules.{} missed the field in {copy}; try a path with `..`", rule.name));
        }
    }

    /// What anyone may have written: the `content` values, and the call's own arguments.
    fn content(&self, values: &Values) -> Vec<Datum> {
        let args = self.args.into_iter().flat_map(Json::strings).map(Datum::of).filter(|datum| !datum.is_absent());
        values.content().cloned().chain(args).collect()
    }

    fn separate(&mut self, rule: &Rule, pick: &Pick, values: &Values, data: &mut Data) -> Result<bool, ParseError> {
        let content = self.content(values);
        let content: Vec<_> = content.iter().collect();
        let changed = data.change(|copies| server_guidance::separate(copies, pick, &content, &mut self.gate))?;
        if changed && self.gate.provenance == Provenance::Strict {
            self.record.withheld.push(format!("rules.{}", rule.name));
        }
        Ok(changed)
    }
}
