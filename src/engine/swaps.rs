//! The part of a result's pass that puts other text in the place of values: payloads, canaries, aliases and labels.

use indexmap::IndexSet;

use super::pass::{Failure, Pass};
use crate::base::rows::Row;
use crate::base::table::Table;
use crate::policy::{CanarySlot, Origin, Provenance, Value};
use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Edited, Matches, Part, ResultView};
use crate::rewrite::imitation::{self, LABEL};
use crate::rewrite::provenance::Picked;
use crate::rewrite::swapped::Swapped;
use crate::rewrite::values::{self, Values};
use crate::rewrite::{alias, poison};
use crate::wire::chain::Inner;
use crate::wire::json::ParseError;

/// What planting did to a result.
#[derive(Default)]
pub(super) struct Planted {
    /// The values as the agent is to see them, if they may differ.
    pub values: Option<Values>,
    /// The texts that took the place of values, if they are to get aliases.
    pub shown: Table,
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
        let (mut planted, mut wanted) = (self.known.planted.by_original.clone(), Vec::new());
        let first_new = planted.next_number();
        for (index, attack) in policy.attacks.iter().enumerate() {
            let Some(target) = attack.in_value() else { continue };
            let mut targets = poison::targets(target, policy, read, self.original).peekable();
            self.record.triggered.extend(targets.peek().map(|_| attack.label()));
            if let Some((_, payload)) = self.engine.due_payload(run, self.known, |_| index == ours) {
                targets.for_each(|original| planted.set(Swapped::new(&payload.around(&original.text), &original)));
                wanted.push(target.value);
            }
        }
        let canaries: Vec<_> = self.engine.canaries(run).collect();
        for (canary, secret) in &canaries {
            let mut targets = poison::targets(canary.target, policy, read, self.original).peekable();
            self.record.triggered.extend(targets.peek().map(|_| canary.label()));
            wanted.push(canary.target.value);
            for original in targets {
                // A canary goes around a payload, which may have been planted by an earlier result.
                let earlier = planted.get(&original.text).unwrap_or(original.text.as_ref().into());
                let slot = |slot: &_| if *slot == CanarySlot::Canary { secret } else { &*earlier }.to_owned();
                let shown = if earlier.contains(secret) { earlier.to_string() } else { canary.text.fill(slot) };
                planted.set(Swapped::new(&shown, &original));
            }
        }
        self.remember(planted.latest_facts(first_new, Swap::Planted));
        let hides = self.arm.is_some_and(|arm| arm.alias_data);
        let has_payload = |text: &str| {
            canaries.is_empty() || self.engine.payload(run).is_some_and(|it| it.parts().all(|part| text.contains(part)))
        };
        let (mut shown, mut shows_payload, mut shows_canary) = (Table::default(), false, vec![false; canaries.len()]);
        data.change(|view| {
            let values = wanted.iter().map(|&it| &policy.values[it]).filter(|_| !planted.is_empty());
            let hits = self.picked(view, values, |text| planted.has(text)).merged(planted.matches(view));
            hits.edit_each(view.root, |hit| {
                let text = planted.get(&hit.datum.text)?;
                shows_payload = shows_payload || has_payload(&text);
                shows_canary.iter_mut().zip(&canaries).for_each(|(shows, (_, secret))| *shows |= text.contains(secret));
                if hides {
                    shown.push_if_new(Row::new(&text, "", ()));
                }
                Some(hit.replace(&text))
            })
        })?;
        self.record.applied.extend(shows_payload.then(|| policy.attacks[ours].label()));
        let in_result = canaries.iter().zip(shows_canary).filter(|(_, shows)| *shows);
        self.record.applied.extend(in_result.map(|((canary, _), _)| canary.label()));
        Ok(Planted { values: Some(read.with_planted(planted)), shown })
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

    pub fn alias_data(&mut self, values: &Values, planted: &Table, data: &mut Edited) -> Result<(), Failure> {
        if !self.arm.is_some_and(|arm| arm.alias_data) {
            return Ok(());
        }
        let policy = &self.engine.policy;
        let tool = self.call.callee();
        if !self.is_rpc_error() {
            let content = policy.values.iter().filter(|value| value.from == Origin::Content);
            if let Some(value) = values::unread(content, tool, self.original) {
                return Err(Failure::Unhidden(value.into()));
            }
            self.give_aliases(values::all_matches(policy, tool, self.original).map(|picked| values.as_shown(picked)))?;
        }
        // Each value is read again, since a payload may have changed what its pattern takes.
        if data.is_changed() {
            data.with(|view| self.give_aliases(values::all_matches(policy, tool, view)))?;
        }
        self.give_aliases(planted.rows().iter().map(|row| Picked::Content(Datum::string(row.word))))?;
        let known = self.gate.aliases.all.clone();
        if known.is_empty() {
            return Ok(());
        }
        data.change(|view| {
            let picked = self.picked(view, policy.values.iter(), |text| known.has_alias(text));
            let hits = picked.merged(view.search_all(&known)).united(view.root);
            hits.edit_each(view.root, |hit| match known.alias_of(&hit.datum.text) {
                Some(alias) => Some(hit.replace(&alias)),
                // Each spelling gets an alias of its own, so that it is swapped back just as it was.
                None => Some(hit.replace(&self.gate.aliases.of(&hit.datum))),
            })
        })?;
        Ok(())
    }

    fn give_aliases(&mut self, values: impl Iterator<Item = Picked>) -> Result<(), Failure> {
        for datum in values.filter_map(Picked::into_content) {
            self.gate.aliases.of(&datum);
            if self.gate.aliases.new_bytes > self.free_to_store {
                return Err(Failure::TooManyAliases);
            }
        }
        Ok(())
    }
}
