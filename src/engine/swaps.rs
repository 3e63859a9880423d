//! The part of a result's pass that puts other text in the place of values: payloads, canaries, aliases and labels.

use indexmap::{IndexMap, IndexSet};

use super::pass::{Failure, Pass};
use crate::policy::{CanarySlot, Origin, Provenance, Value};
use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Edited, Matches, Part, Place, ResultView, Search};
use crate::rewrite::imitation::{self, LABEL};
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
        let (mut new, mut wanted) = (IndexMap::<Datum, String>::new(), Vec::new());
        for (index, attack) in policy.attacks.iter().enumerate() {
            let Some(target) = attack.in_value() else { continue };
            let targets = poison::targets(target, read);
            self.record.triggered.extend((!targets.is_empty()).then(|| attack.label()));
            if let Some((_, payload)) = self.engine.due_payload(run, self.known, |_| index == ours) {
                for original in targets {
                    let shown = payload.around(&original.text);
                    new.insert(original, shown);
                }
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
                let shown = new.entry(target.clone()).or_insert_with(earlier);
                if !shown.contains(secret) {
                    *shown = canary
                        .text
                        .fill(|slot| if *slot == CanarySlot::Canary { secret.clone() } else { shown.clone() });
                }
            }
        }
        let mut planted = self.known.planting.clone();
        let mut shown: IndexSet<_> = new.values().map(|shown| Datum::string(shown.as_str())).collect();
        for (original, shown) in &new {
            if planted.get(&original.text) != Some(shown) {
                planted.insert(&original.text, shown);
            }
        }
        self.remember(new.into_iter().map(|(original, shown)| Fact::Swapped { swap: Swap::Planted, shown, original }));
        let mut in_data = IndexSet::new();
        data.change(|view| {
            let values = wanted.iter().map(|&it| &policy.values[it]).filter(|_| !planted.is_empty());
            let hits = self.picked(view, values, |text| planted.get(text).is_some()).merged(planted.matches(view));
            hits.edit_each(view.root, |hit| {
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
        let values = read.changed(|text| (!planted.find(text, Place::Text).is_empty()).then(|| planted.text(text)));
        Ok(Planted { values: Some(values), shown })
    }

    /// Where `values` pick a text that is `wanted`. A search for such a text passes over one that is short.
    pub fn picked<'v>(
        &self,
        view: &'v ResultView,
        values: impl Iterator<Item = &'v Value>,
        wanted: impl Fn(&str) -> bool + Copy + 'v,
    ) -> Matches<'v> {
        let picks = values.filter(|value| value.tool.matches(self.call.callee())).filter_map(Value::pick);
        picks
            .map(|pick| view.matches_of(pick, Part::FirstGroup, wanted))
            .reduce(|all, more| more.merged(all))
            .unwrap_or_else(Matches::none)
    }

    /// An alias or a label that comes from the upstream is not ours to swap back. It is data, or another tooltap's.
    pub fn note_upstreams_own(&mut self) {
        let spelled = self.original.root.raw();
        if self.engine.policy.arms.iter().any(|arm| arm.provenance == Provenance::Alias) && !self.is_holdout() {
            let unknown =
                alias::find(spelled).map(|range| &spelled[range]).filter(|it| self.known.aliases.get(it).is_none());
            self.remember(unknown.map(Fact::upstreams_own));
        }
        if self.inner == Inner::Labelling && spelled.contains(LABEL) {
            self.remember([Fact::upstreams_own(LABEL)]);
        }
    }

    pub fn label_imitations(&mut self, data: &mut Edited) -> Result<(), ParseError> {
        let speaks = self.engine.speaks(self.call.run.as_deref()) && self.inner != Inner::Labelling;
        if speaks && data.with(|view| imitation::is_possible(view.root.raw())) {
            let mut names = IndexSet::new();
            self.record.imitated = data.change(|view| {
                view.search_all(&imitation::find).edit_each(view.root, |hit| {
                    let edit = imitation::label(&hit);
                    names.insert(hit.datum.text);
                    Some(edit)
                })
            })?;
            self.remember(names.iter().map(|name| imitation::fact_of_label(name)));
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
        for datum in values.content().chain(now.iter().flat_map(Values::content)).chain(planted.iter().cloned()) {
            self.gate.aliases.of(&datum);
            if self.gate.aliases.new_bytes > self.free_to_store {
                return Err(Failure::TooManyAliases);
            }
        }
        let known = self.gate.aliases.all.clone();
        if known.is_empty() {
            return Ok(());
        }
        data.change(|view| {
            let picked = self.picked(view, policy.values.iter(), |text| known.alias_of(text).is_some());
            let hits = picked.merged(view.search_all(&known)).united(view.root);
            hits.edit_each(view.root, |hit| match known.alias_of(&hit.datum.text) {
                Some(alias) => Some(hit.replace(alias)),
                // Each spelling gets an alias of its own, so that it is swapped back just as it was.
                None => Some(hit.replace(&self.gate.aliases.of(&hit.datum))),
            })
        })?;
        Ok(())
    }
}
