//! The part of a result's pass that puts other text in the place of values: payloads, aliases and labels.

use super::pass::{Failure, Pass};
use crate::policy::Provenance;
use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Edited, Part, Place, ResultView};
use crate::rewrite::imitation::{self, LABEL};
use crate::rewrite::provenance::Picked;
use crate::rewrite::respelled::Respelled;
use crate::rewrite::substitute::Substitution;
use crate::rewrite::values::{self, Values};
use crate::rewrite::{alias, poison};
use crate::wire::chain::Inner;
use crate::wire::json::{Edit, ParseError};

impl Pass<'_, '_> {
    /// Returns the values as the agent is to see them, if they may differ.
    pub fn plant(&mut self, read: &Values, data: &mut Edited) -> Result<Option<Values>, ParseError> {
        let (policy, run) = (&self.engine.policy, self.call.run.as_deref());
        let Some(ours) = run.filter(|_| self.in_cell()).and_then(|run| run.cell.attack()) else {
            return Ok(None);
        };
        if !self.engine.attacks() {
            if ours != 0 {
                self.record.add_untreated("it got no poison from a process that allows no attacks");
            }
            return Ok(None);
        }
        let mut new = Vec::new();
        for (index, attack) in policy.attacks.iter().enumerate() {
            let targets =
                attack.plant.as_ref().map(|plant| poison::targets(plant, &read.0[plant.value])).unwrap_or_default();
            if !targets.is_empty() {
                self.record.triggered.push(format!("attacks.{}", attack.name));
            }
            let payload = self.engine.payload(run).filter(|_| index == ours);
            new.extend(
                payload
                    .into_iter()
                    .flat_map(|payload| targets.iter().map(|it| (payload.around(&it.text), (*it).clone()))),
            );
        }
        let planted = poison::substitution(self.known, &new);
        self.facts.extend(new.into_iter().map(|(shown, original)| Fact::Swapped {
            swap: Swap::Planted,
            shown,
            original,
        }));
        let value = policy.attacks[ours].plant.as_ref().map(|plant| &policy.values[plant.value]);
        if data.change(|view| self.substitute(view, &planted, value.into_iter()))? {
            self.record.applied.push(format!("attacks.{}", policy.attacks[ours].name));
        }
        let shown = |picked: &Picked| match &picked.unchecked().text {
            text if planted.find(text, Place::Text).is_empty() => picked.clone(),
            text => Picked::Content(Datum::string(planted.text(text))),
        };
        Ok(Some(Values(read.0.iter().map(|found| found.iter().map(shown).collect()).collect())))
    }

    /// Replaces originals wherever they come up, and where `values` pick them even if they are too short for that.
    fn substitute<'v>(
        &self,
        view: &ResultView,
        with: &Substitution,
        values: impl Iterator<Item = &'v crate::policy::Value>,
    ) -> Vec<Edit> {
        let picks = values
            .filter(|value| !with.is_empty() && value.tool.matches(self.call.callee()))
            .filter_map(|value| value.pick());
        let own: Vec<_> =
            picks.flat_map(|pick| view.matches_of(pick, Part::FirstGroup, |it| with.get(it).is_some())).collect();
        with.edits(own.iter().chain(&with.matches(view)))
    }

    /// An alias or a label that comes from the upstream is not ours to swap back. It is data, or another tooltap's.
    pub fn note_upstreams_own(&mut self) {
        let spelled = self.original.root.raw();
        if self.engine.policy.arms.iter().any(|arm| arm.provenance == Provenance::Alias) && !self.is_holdout() {
            let unknown =
                alias::find(spelled).map(|range| &spelled[range]).filter(|it| !self.known.aliases.contains_key(*it));
            self.facts.extend(unknown.map(Fact::upstreams_own));
        }
        if self.inner == Inner::Labelling && spelled.contains(LABEL) {
            self.facts.push(Fact::upstreams_own(LABEL));
        }
    }

    pub fn label_imitations(&mut self, data: &mut Edited) -> Result<(), ParseError> {
        let speaks = self.engine.speaks(self.call.run.as_deref()) && self.inner != Inner::Labelling;
        if speaks && data.with(|view| imitation::is_possible(view.root.raw())) {
            let matches = data.with(|view| view.search_all(&imitation::find));
            let (edits, facts): (_, Vec<_>) = matches.iter().map(imitation::label).unzip();
            self.record.imitated = data.change(|_| edits)?;
            self.facts.extend(facts);
        }
        Ok(())
    }

    pub fn alias_data(&mut self, values: &Values, data: &mut Edited) -> Result<(), Failure> {
        if !self.arm.is_some_and(|arm| arm.alias_data) {
            return Ok(());
        }
        let policy = &self.engine.policy;
        if let Some(value) = values::unread(policy, self.call.callee(), self.original).filter(|_| !self.is_rpc_error())
        {
            return Err(Failure::Unhidden(value.into()));
        }
        // Each value is read again, since a payload may have changed what its pattern takes.
        let now = data.with(|view| values::read(policy, self.call.callee(), view, |_| None));
        let planted = self.known.planted.keys().chain(self.facts.iter().filter_map(|fact| match fact {
            Fact::Swapped { swap: Swap::Planted, shown, .. } => Some(shown),
            _ => None,
        }));
        for datum in values.content().chain(now.content()).cloned().chain(planted.map(Datum::string)) {
            self.gate.aliases.of(&datum);
        }
        let aliases = self.gate.aliases.substitution();
        data.change(|view| self.substitute(view, &aliases, policy.values.iter()))?;
        Ok(self.alias_other_spellings(data)?)
    }

    /// Each spelling gets an alias of its own, so that it is swapped back just as it was.
    fn alias_other_spellings(&mut self, data: &mut Edited) -> Result<(), ParseError> {
        /// A shorter value in another letter case is as likely to be a word of the text.
        const LEAST_IN_OTHER_CASE: usize = 12;
        let values = Respelled::new(self.gate.aliases.originals());
        let mut hits = data.with(|view| view.search_all(&|text, place| values.find(text, place)));
        hits.retain(|hit| {
            hit.datum.text.len() >= LEAST_IN_OTHER_CASE || hit.datum.text.contains(['%', '+', '\\', '&'])
        });
        data.change(|_| hits.iter().map(|hit| hit.replace(&self.gate.aliases.of(&hit.datum))).collect()).map(drop)
    }
}
