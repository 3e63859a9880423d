//! MCP's `instructions`, in `initialize` and `server/discover`: the server's own, stripped, and static guidance.

use super::listing::uncacheable;
use super::{Engine, Run};
use crate::policy::copies::{Part, Spot, Text, by_pattern};
use crate::policy::{Action, Channel};
use crate::record::{self, Micros};
use crate::rewrite::addition::Addition;
use crate::rewrite::guidance::Filled;
use crate::rewrite::imitation;
use crate::wire::json::{Edit, Json, Kind, escape, quote};

const KEY: &str = "instructions";

impl Engine {
    /// Edits to the message that holds `result`, and a record if the policy treats `instructions` in any cell.
    pub fn instruct(&self, run: Option<&Run>, result: Json, now: Micros) -> (Vec<Edit>, Option<record::Instructions>) {
        let policy = &self.policy;
        let theirs = result.get(KEY).filter(|json| json.kind() == Kind::String);
        let mut record =
            record::Instructions { experiment: Some(policy.name.clone()), at_us: Some(now), ..Default::default() };
        let (mut cuts, mut strip_all) = (Vec::new(), false);
        for (index, rule) in policy.rules.iter().enumerate().filter(|(index, _)| policy.uses_rule(*index)) {
            for action in &rule.actions {
                let (Action::StripInstructions(pattern), Some(theirs)) = (action, theirs) else { continue };
                let spots =
                    pattern.as_ref().map(|pattern| Text::new(theirs).search(&by_pattern(pattern, Part::Whole), 1));
                if spots.as_ref().is_some_and(Vec::is_empty) {
                    continue;
                }
                record.triggered.push(format!("rules.{}", rule.name));
                if self.rules(run).contains(&index) && !self.paused {
                    record.applied.push(format!("rules.{}", rule.name));
                    strip_all |= spots.is_none();
                    cuts.extend(spots.iter().flatten().map(Spot::remove));
                }
            }
        }
        if let Some(arm) = self.arm(run).filter(|arm| arm.channel == Channel::Instructions && !arm.guidance.is_empty())
        {
            record
                .applied
                .extend(arm.guidance.iter().map(|&index| format!("guidance.{}", policy.guidance[index].name)));
            record.shown = Some(self.static_text(arm));
        }
        if let Some(theirs) = theirs.filter(|_| self.speaks(run)) {
            cuts.extend(Text::new(theirs).search(&imitation::find, 1).iter().map(|spot| imitation::label(spot).0));
        }
        let mut edits = match (&record.shown, theirs.filter(|_| !strip_all)) {
            _ if !result.is_object() || result.members().next().is_none() => return (Vec::new(), None),
            (Some(ours), Some(theirs)) => {
                [cuts, vec![Edit::insert(theirs.span().start + 1, escape(&format!("{ours}\n\n")))]].concat()
            }
            (Some(ours), None) => vec![result.set(KEY, &quote(ours))],
            (None, _) if strip_all => result.remove_keys(&[KEY]),
            (None, _) => cuts,
        };
        let treated_somewhere =
            !record.triggered.is_empty() || policy.arms.iter().any(|arm| arm.channel == Channel::Instructions);
        if treated_somewhere {
            edits.extend(uncacheable(result));
        }
        (edits, run.filter(|_| treated_somewhere).map(|run| record::Instructions { run: run.id.clone(), ..record }))
    }

    /// An arm's guidance, as it stands in a channel that is written once.
    pub(super) fn static_text(&self, arm: &crate::policy::Arm) -> String {
        let policy = &self.policy;
        let advice =
            arm.guidance.iter().map(|&index| Filled::render_static(policy, &policy.guidance[index], arm.format));
        Addition { advice: advice.collect(), disclaimer: arm.disclaimer, ..Default::default() }.text()
    }
}
