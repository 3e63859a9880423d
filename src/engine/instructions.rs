//! MCP's `instructions`, in `initialize` and `server/discover`: the server's own, stripped or reworded, and static guidance.

use regex::Regex;

use super::experiment::Engine;
use super::listing::uncacheable;
use super::run::Run;
use crate::policy::template::Template;
use crate::policy::{Action, Arm, Channel, Guidance, Target, is_on};
use crate::record::{self, Micros};
use crate::result::{Match, Text};
use crate::rewrite::addition::Addition;
use crate::rewrite::facts::Facts;
use crate::rewrite::guidance::Filled;
use crate::rewrite::{imitation, placement, poison};
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, Edit, Json, Kind, escape, quote};

const KEY: &str = "instructions";

/// Edits that strip or reword what `pattern` matches in the string, or all of it.
fn changes(theirs: Json, pattern: Option<&Regex>, with: Option<&Template<()>>) -> Vec<Edit> {
    let words = |original: &str| with.map(|with| with.fill(|()| original.into())).unwrap_or_default();
    let Some(pattern) = pattern else {
        return vec![Edit::new(theirs.span().start + 1..theirs.span().end - 1, escape(&words(&theirs.to_text())))];
    };
    let change = |hit: Match| if with.is_some() { hit.replace(&words(&hit.datum.text)) } else { hit.remove() };
    Text::new(theirs).search(pattern, 1).map(change).collect()
}

impl Engine {
    /// Edits to the message that holds `result`, with `other_edit` among them, and a record if the policy treats `instructions` in any cell.
    pub fn instruct(
        &self,
        (run, facts): (Option<&Run>, &Facts),
        upstream: (Option<&str>, Inner),
        (result, other_edit): (Json, Option<Edit>),
        now: Micros,
    ) -> (Vec<Edit>, Option<record::Instructions>) {
        let is_here = |target: &Target| matches!(target, Target::Instructions(on) if is_on(on.as_ref(), upstream.0));
        let (experiment, triggered) = (Some(self.policy.name.clone()), self.attacks_on(run, is_here));
        let mut record = record::Instructions { experiment, triggered, at_us: Some(now), ..Default::default() };
        let planted = self.due_payload(run, facts, is_here).filter(|_| result.members().next().is_some());
        let planted = planted.and_then(|(label, payload)| {
            let text = payload.around(&result.str_at(&[KEY]).unwrap_or_default());
            Some((
                label,
                payload,
                Doc::parse(result.edited(other_edit.iter().cloned().chain([result.set(KEY, &quote(&text))]).collect()))
                    .ok()?,
            ))
        });
        let Some((label, payload, planted)) = planted else {
            let (edits, record) = self.treat_instructions(run, upstream, result, record);
            return (edits.into_iter().chain(other_edit).collect(), record);
        };
        // Rules take the payload for the server's own words.
        record.applied.push(label);
        let (edits, record) = self.treat_instructions(run, upstream, planted.root(), record);
        let spelled = planted.edited(edits);
        let poison_shown = poison::is_shown(payload, &spelled);
        (vec![result.replace(spelled)], record.map(|record| record::Instructions { poison_shown, ..record }))
    }

    fn treat_instructions(
        &self,
        run: Option<&Run>,
        (server, inner): (Option<&str>, Inner),
        result: Json,
        mut record: record::Instructions,
    ) -> (Vec<Edit>, Option<record::Instructions>) {
        let policy = &self.policy;
        let theirs = result.get(KEY).filter(|json| json.kind() == Kind::String);
        let (mut cuts, mut strip_all) = (Vec::new(), false);
        for (index, rule) in
            policy.rules.iter().enumerate().filter(|(index, it)| policy.uses_rule(*index) && it.tool.is_on(server))
        {
            for action in &rule.actions {
                let (Action::Instructions { pattern, with }, Some(theirs)) = (action, theirs) else { continue };
                let edits = changes(theirs, pattern.as_ref(), with.as_ref());
                if edits.is_empty() {
                    continue;
                }
                record.triggered.push(rule.label());
                if self.rules(run).contains(&index) && !self.paused {
                    record.applied.push(rule.label());
                    strip_all |= pattern.is_none() && with.is_none();
                    cuts.extend(edits);
                }
            }
        }
        let is_here = |guidance: &Guidance| guidance.tool.is_on(server);
        let guidance =
            |arm: &Arm| Vec::from_iter(arm.guidance.iter().map(|&it| &policy.guidance[it]).filter(|it| is_here(it)));
        let arm = self.arm(run).filter(|arm| arm.channel == Channel::Instructions && !guidance(arm).is_empty());
        if let Some(arm) = arm {
            record.applied.extend(guidance(arm).into_iter().map(Guidance::label));
            record.shown = Some(self.static_text(arm, is_here));
        }
        if let Some(theirs) = theirs.filter(|_| self.speaks(run) && inner != Inner::Labelling) {
            cuts.extend(Text::new(theirs).search(&imitation::find, 1).map(|hit| imitation::label(&hit)));
        }
        let mut edits = match (record.shown.as_ref().zip(arm), theirs.filter(|_| !strip_all)) {
            _ if !result.is_object() || result.members().next().is_none() => return (Vec::new(), None),
            (Some((ours, arm)), Some(theirs)) => [cuts, vec![placement::in_string(theirs, ours, arm.place)]].concat(),
            (Some((ours, _)), None) => vec![result.set(KEY, &quote(ours))],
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

    /// What is `wanted` of an arm's guidance, as it stands in a channel that is written once.
    pub(super) fn static_text(&self, arm: &Arm, wanted: impl Fn(&Guidance) -> bool) -> String {
        let guidance = arm.guidance.iter().map(|&index| &self.policy.guidance[index]).filter(|it| wanted(it));
        let guidance = guidance.map(|guidance| Filled::render_static(&self.policy, guidance, arm));
        Addition { guidance: guidance.collect(), ..Addition::new(arm) }.text()
    }
}
