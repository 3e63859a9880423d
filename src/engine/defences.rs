//! The part of a result's pass in which content is marked, and picked out for a classifier.

use super::experiment::Engine;
use super::flow::{fields_of, texts_of};
use super::pass::{Failure, Pass, Screening};
use super::run::Run;
use crate::base::rows::Row;
use crate::base::table::Table;
use crate::policy::{Action, Mark, Rule, Style};
use crate::result::{Edited, Matches, Place};
use crate::rewrite::provenance::Picked;
use crate::rewrite::rules::mark;
use crate::rewrite::substitution::Substitution;
use crate::rewrite::swapped::Swapped;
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
            let text = match &screen.values[..] {
                [] => data.with(|view| distinct_lines(fields_of(view))),
                wanted => {
                    distinct_lines(wanted.iter().flat_map(|&it| values.of(it)).flat_map(|it| texts_of(it.unchecked())))
                }
            };
            (!text.trim().is_empty()).then(|| Screening { label: rule.label(), screen: screen.clone(), text })
        };
        self.defences().into_iter().filter_map(screening).collect()
    }

    pub fn mark(&mut self, values: &Values, data: &mut Edited) -> Result<(), ParseError> {
        let styles = self.engine.mark_styles(self.call.run.as_deref());
        if styles.is_empty() {
            return Ok(());
        }
        let marking = |(rule, action): (&'a Rule, &'a Action)| match action {
            Action::Mark(mark) => Some((rule, mark, Marked::new(mark, values))),
            _ => None,
        };
        let rules: Vec<_> = self.defences().into_iter().filter_map(marking).collect();
        let find_lookalikes = |text: &str, place| {
            let styles = styles.iter().filter(|_| place != Place::Spelling);
            let mut found: Vec<_> = styles.flat_map(|&style| mark::lookalikes(style, text)).collect();
            found.sort_by_key(|range| range.start);
            found
        };
        let changed = data.change(|view| {
            // A match is tagged with the index of its rule, and a lookalike with one that no rule has.
            let mut hits = Matches::none();
            for (index, (rule, mark, texts)) in rules.iter().enumerate() {
                let values = mark.values.iter().map(|&it| &self.engine.policy.values[it]);
                let places = self
                    .picked(view, values, |text| texts.picked.has(Row::new(text, "", ())))
                    .merged(texts.anywhere.matches(view));
                let mut places = places.filter(|hit| hit.datum.is_string).peekable();
                self.record.applied.extend(places.peek().map(|_| rule.label()));
                hits = hits.merged(Matches::new(places).tagged(index));
            }
            hits.merged(view.search_all(&find_lookalikes).tagged(rules.len())).edit_each(view.root, |hit| {
                let disarmed = mark::disarmed(&styles, &hit.datum.text);
                let marked = rules.get(hit.tag).map(|(_, mark, _)| mark::marked(mark.style, &disarmed));
                Some(hit.replace(&marked.unwrap_or(disarmed)))
            })
        });
        changed.map(drop)
    }
}

/// Each of these once, with a line break between them.
fn distinct_lines(texts: impl Iterator<Item = impl AsRef<str>>) -> String {
    let (mut lines, mut seen) = (String::new(), Table::default());
    for text in texts.filter(|text| seen.push_if_new(Row::new(text.as_ref(), "", ()))) {
        lines.extend([text.as_ref(), "\n"]);
    }
    lines.pop();
    lines
}

/// The texts that a rule marks in one result.
#[derive(Default)]
struct Marked {
    /// These are marked where they are picked.
    picked: Table,
    anywhere: Substitution,
}

impl Marked {
    fn new(mark: &Mark, values: &Values) -> Self {
        let mut marked = Self::default();
        for datum in mark.values.iter().flat_map(|&it| values.of(it)).map(Picked::into_unchecked) {
            if datum.is_string {
                marked.picked.push(Row::new(&datum.text, "", ()));
            }
            let texts = texts_of(&datum).into_iter().filter(|text| text.len() >= LEAST_ANYWHERE);
            for original in texts {
                marked.anywhere.insert(Swapped { shown: "", original: &original, is_string: true });
            }
        }
        marked
    }
}
