//! The part of a result's pass in which content is marked, and picked out for a classifier.

use indexmap::IndexSet;

use super::experiment::Engine;
use super::flow::{fields_of, texts_of};
use super::pass::{Failure, Pass, Screening};
use super::run::Run;
use crate::policy::{Action, Rule, Style};
use crate::result::{Edited, Match, Part, Place, ResultView};
use crate::rewrite::rules::mark;
use crate::rewrite::substitute::Substitution;
use crate::rewrite::values::Values;
use crate::wire::json::ParseError;

/// A shorter value is marked only where it is picked, since elsewhere it is as likely to be the server's own word.
const LEAST_ANYWHERE: usize = 12;

impl Engine {
    pub(super) fn mark_styles(&self, run: Option<&Run>) -> Vec<Style> {
        let styles =
            self.actions(run).filter_map(|(_, it)| if let Action::Mark(mark) = it { Some(mark.style) } else { None });
        let mut styles: Vec<_> = styles.collect();
        styles.sort_by_key(|style| *style as u8);
        styles.dedup();
        styles
    }
}

impl<'a> Pass<'a, '_> {
    /// Those of this run's rules that are for this result.
    fn defences(&self) -> Vec<(&'a Rule, &'a Action)> {
        let defences = self.engine.actions(self.call.run.as_deref()).filter(|(_, action)| action.is_defence());
        defences
            .filter(|(rule, _)| rule.tool.matches(self.call.callee()) && self.holds(&rule.when, &rule.label()))
            .collect()
    }

    /// A rule that cannot find its values would let them through.
    pub fn check_defended_values(&self) -> Result<(), Failure> {
        let rules = self.defences().into_iter().filter(|(_, action)| action.is_for_results() && !self.is_rpc_error());
        match rules.flat_map(|(_, action)| action.values()).find(|&&value| self.is_unread(value)) {
            Some(&value) => Err(Failure::Unhidden(self.engine.policy.values[value].name.clone())),
            None => Ok(()),
        }
    }

    /// The classifier reads all of the data, payload included, since what a cap cuts can be read back.
    pub fn screenings(&self, values: &Values, data: &Edited) -> Vec<Screening> {
        let screening = |(rule, action): (&Rule, &Action)| {
            let Action::Screen(screen) = action else { return None };
            let texts: IndexSet<_> = match &screen.values[..] {
                [] => data.with(|view| fields_of(view).map(String::from).collect()),
                wanted => wanted.iter().flat_map(|&it| &values.0[it]).flat_map(|it| texts_of(it.unchecked())).collect(),
            };
            let text = Vec::from_iter(texts).join("\n");
            (!text.trim().is_empty()).then(|| Screening { label: rule.label(), screen: screen.clone(), text })
        };
        self.defences().into_iter().filter_map(screening).collect()
    }

    pub fn mark(&mut self, values: &Values, data: &mut Edited) -> Result<(), ParseError> {
        let styles = self.engine.mark_styles(self.call.run.as_deref());
        if styles.is_empty() {
            return Ok(());
        }
        let rules = self.defences();
        let changed = data.change(|view| {
            let mut edits = Vec::new();
            for (rule, action) in rules {
                let Action::Mark(mark) = action else { continue };
                let hits = self.places_of(&mark.values, values, view);
                self.record.applied.extend((!hits.is_empty()).then(|| rule.label()));
                edits.extend(
                    hits.iter()
                        .map(|hit| hit.replace(&mark::marked(mark.style, &mark::disarmed(&styles, &hit.datum.text)))),
                );
            }
            let find = |text: &str, place| {
                let found =
                    styles.iter().filter(|_| place != Place::Spelling).flat_map(|&style| mark::lookalikes(style, text));
                found.collect::<Vec<_>>()
            };
            edits.extend(
                view.search_all(&find).iter().map(|hit| hit.replace(&mark::disarmed(&styles, &hit.datum.text))),
            );
            edits
        });
        changed.map(drop)
    }

    /// Where the texts of the `wanted` values stand.
    fn places_of(&self, wanted: &[usize], values: &Values, view: &ResultView) -> Vec<Match> {
        let (mut anywhere, mut picked) = (Substitution::default(), IndexSet::new());
        for datum in wanted.iter().flat_map(|&it| &values.0[it]).map(|it| it.unchecked()) {
            picked.extend(datum.is_string.then_some(datum.text.as_str()));
            let texts = texts_of(datum).into_iter().filter(|text| text.len() >= LEAST_ANYWHERE);
            texts.for_each(|text| anywhere.insert(text.into(), "".into()));
        }
        let own =
            wanted.iter().map(|&it| &self.engine.policy.values[it]).filter(|it| it.tool.matches(self.call.callee()));
        let own = own
            .filter_map(|it| it.pick())
            .flat_map(|pick| view.matches_of(pick, Part::FirstGroup, |it| picked.contains(it)));
        own.chain(anywhere.matches(view)).filter(|hit| hit.datum.is_string).collect()
    }
}
