//! The part of a result's pass that puts other text in the place of values: payloads, canaries, aliases and labels.

use indexmap::{IndexMap, IndexSet};

use super::pass::{Failure, Pass};
use crate::policy::{CanarySlot, Origin, Provenance};
use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Edited, Matches, Part, Place, ResultView, Search};
use crate::rewrite::imitation::{self, LABEL};
use crate::rewrite::provenance::Picked;
use crate::rewrite::substitute::Substitution;
use crate::rewrite::values::{self, Values};
use crate::rewrite::{alias, poison};
use crate::wire::chain::Inner;
use crate::wire::json::ParseError;

/// What planting did to a result.
#[derive(Default)]
pub(super) struct Planted {
    /// The values as the agent is to see them, if they may differ.
    pub values: Option<Values>,
    /// The texts that took the place of values.
    pub shown: IndexSet<Datum>,
}

impl Pass<'_, '_> {
    pub fn plant(&mut self, read: &Values, data: &mut Edited) -> Result<Planted, ParseError> {
        let (policy, run) = (&self.engine.policy, self.call.run.as_deref());
        let Some(ours) = run.filter(|_| self.in_cell()).and_then(|run| run.cell.attack()) else {
            return Ok(Planted::default());
        };
        if !self.engine.attacks() {
            if ours != 0 {
                self.record.add_untreated("it got no poison from a process that allows no attacks");
            }
            return Ok(Planted::default());
        }
        let (mut new, mut wanted) = (IndexMap::<&Datum, String>::new(), Vec::new());
        for (index, attack) in policy.attacks.iter().enumerate() {
            let Some(target) = attack.in_value() else { continue };
            let targets = poison::targets(target, read);
            self.record.triggered.extend((!targets.is_empty()).then(|| attack.label()));
            if let Some((_, payload)) = self.engine.due_payload(run, self.known, |_| index == ours) {
                new.extend(targets.into_iter().map(|it| (it, payload.around(&it.text))));
                wanted.push(target.value);
            }
        }
        let canaries: Vec<_> = self.engine.canaries(run).collect();
        for (canary, secret) in &canaries {
            let targets = poison::targets(canary.target, read);
            self.record.triggered.extend((!targets.is_empty()).then(|| canary.label()));
            wanted.push(canary.target.value);
            for target in targets {
                // A canary goes around a payload, which may have been planted by an earlier result.
                let earlier = || self.known.planting.get(&target.text).unwrap_or(&target.text).to_owned();
                let shown = new.entry(target).or_insert_with(earlier);
                if !shown.contains(secret) {
                    *shown = canary
                        .text
                        .fill(|slot| if *slot == CanarySlot::Canary { secret.clone() } else { shown.clone() });
                }
            }
        }
        let new: Vec<_> = new.into_iter().map(|(original, shown)| (shown, original.clone())).collect();
        let mut planted = self.known.planting.clone();
        let mut shown: IndexSet<_> = new.iter().map(|(shown, _)| Datum::string(shown)).collect();
        for (shown, original) in &new {
            if planted.get(&original.text) != Some(shown) {
                planted.insert(original.text.as_str().into(), shown.as_str().into());
            }
        }
        self.facts.extend(new.into_iter().map(|(shown, original)| Fact::Swapped {
            swap: Swap::Planted,
            shown,
            original,
        }));
        let mut in_data = IndexSet::new();
        data.change(|view| {
            let hits = self.originals(view, &planted, wanted.iter().map(|&it| &policy.values[it]));
            view.edit_each(hits, |hit| {
                let text = planted.get(&hit.datum.text)?;
                in_data.insert(text);
                Some(hit.replace(text))
            })
        })?;
        shown.extend(in_data.iter().copied().map(Datum::string));
        let has_payload = |text: &&str| {
            canaries.is_empty() || self.engine.payload(run).is_some_and(|it| it.parts().all(|part| text.contains(part)))
        };
        self.record.applied.extend(in_data.iter().any(has_payload).then(|| policy.attacks[ours].label()));
        let in_result = canaries.iter().filter(|(_, secret)| in_data.iter().any(|text| text.contains(secret)));
        self.record.applied.extend(in_result.map(|(canary, _)| canary.label()));
        let as_shown = |picked: &Picked| match &picked.unchecked().text {
            text if planted.find(text, Place::Text).is_empty() => picked.clone(),
            text => Picked::Content(Datum::string(planted.text(text))),
        };
        let values = Values(read.0.iter().map(|found| found.iter().map(as_shown).collect()).collect());
        Ok(Planted { values: Some(values), shown })
    }

    /// Wherever originals come up, and where `values` pick them even if they are too short for that.
    fn originals<'v>(
        &self,
        view: &'v ResultView,
        with: &'v Substitution,
        values: impl Iterator<Item = &'v crate::policy::Value>,
    ) -> Matches<'v> {
        let picks = values
            .filter(|value| !with.is_empty() && value.tool.matches(self.call.callee()))
            .filter_map(|value| value.pick());
        let own = picks.map(|pick| view.matches_of(pick, Part::FirstGroup, |it| with.get(it).is_some()));
        own.fold(with.matches(view), |all, more| more.merged(all))
    }

    /// An alias or a label that comes from the upstream is not ours to swap back. It is data, or another tooltap's.
    pub fn note_upstreams_own(&mut self) {
        let spelled = self.original.root.raw();
        if self.engine.policy.arms.iter().any(|arm| arm.provenance == Provenance::Alias) && !self.is_holdout() {
            let unknown =
                alias::find(spelled).map(|range| &spelled[range]).filter(|it| self.known.aliases.get(it).is_none());
            self.facts.extend(unknown.map(Fact::upstreams_own));
        }
        if self.inner == Inner::Labelling && spelled.contains(LABEL) {
            self.facts.push(Fact::upstreams_own(LABEL));
        }
    }

    pub fn label_imitations(&mut self, data: &mut Edited) -> Result<(), ParseError> {
        let speaks = self.engine.speaks(self.call.run.as_deref()) && self.inner != Inner::Labelling;
        if speaks && data.with(|view| imitation::is_possible(view.root.raw())) {
            let mut names = IndexSet::new();
            self.record.imitated = data.change(|view| {
                view.edit_each(view.search_all(&imitation::find), |hit| {
                    let edit = imitation::label(&hit);
                    names.insert(hit.datum.text);
                    Some(edit)
                })
            })?;
            self.facts.extend(names.iter().map(|name| imitation::fact_of_label(name)));
        }
        Ok(())
    }

    pub fn alias_data(&mut self, values: &Values, planted: &IndexSet<Datum>, data: &mut Edited) -> Result<(), Failure> {
        if !self.arm.is_some_and(|arm| arm.alias_data) {
            return Ok(());
        }
        let policy = &self.engine.policy;
        let content = policy.values.iter().filter(|value| value.from == Origin::Content);
        if let Some(value) = values::unread(content, self.call.callee(), self.original).filter(|_| !self.is_rpc_error())
        {
            return Err(Failure::Unhidden(value.into()));
        }
        // Each value is read again, since a payload may have changed what its pattern takes.
        let now = data.is_changed().then(|| data.with(|view| values::read(policy, self.call.callee(), view, |_| None)));
        for datum in values.content().chain(now.iter().flat_map(Values::content)).chain(planted) {
            self.gate.aliases.of(datum);
            if self.gate.aliases.new_bytes > self.free_to_store {
                return Err(Failure::TooManyAliases);
            }
        }
        let known = self.gate.aliases.all.clone();
        data.change(|view| {
            let respelled = view.search_all(&known.respelled).only(|hit| is_unmistakable(&hit.datum.text));
            let hits = self.originals(view, &known.substitution, policy.values.iter()).merged(respelled);
            view.edit_each(hits, |hit| match known.substitution.get(&hit.datum.text) {
                Some(alias) => Some(hit.replace(alias)),
                // Each spelling gets an alias of its own, so that it is swapped back just as it was.
                None => Some(hit.replace(&self.gate.aliases.of(&hit.datum))),
            })
        })?;
        Ok(())
    }
}

/// A short value in another letter case is as likely to be a word of the text.
fn is_unmistakable(spelling: &str) -> bool {
    const LEAST_IN_OTHER_CASE: usize = 12;
    spelling.len() >= LEAST_IN_OTHER_CASE || spelling.contains(['%', '+', '\\', '&'])
}
