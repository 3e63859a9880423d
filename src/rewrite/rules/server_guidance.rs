//! Provenance for the guidance that a server writes itself, which may quote `content` values.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::strip::strip;
use crate::policy::{Action, At, Checker, Compile, Pick, WrittenRule};
use crate::record::state::Datum;
use crate::result::{Match, Part, ResultView, Search};
use crate::rewrite::imitation;
use crate::rewrite::provenance::{Gate, Picked};
use crate::rewrite::respelled::Respelled;
use crate::wire::json::Edit;

/// Where the server's own guidance stands. The arm's `provenance` then applies to the `content` values in it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    path: Option<String>,
    pattern: Option<String>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, rule: &WrittenRule) -> Option<Action> {
        check.use_all("values", rule.file.values.len());
        check.pick(at, &self.path, &self.pattern).map(Action::ServerGuidance)
    }
}

/// The `content` values that the server's guidance quotes, wholly or in part, and where they stand.
pub fn tainted<'c>(view: &ResultView, pick: &Pick, content: &'c [Datum]) -> Vec<(Match, &'c Datum)> {
    let mut places: Vec<_> = view.matches(pick, Part::Whole).map(|hit| hit.range).collect();
    if places.is_empty() {
        return Vec::new();
    }
    // Places may nest, so each end becomes the furthest so far.
    (1..places.len()).for_each(|index| places[index].end = places[index].end.max(places[index - 1].end));
    let overlaps = |hit: &Match| {
        let before = &places[..places.partition_point(|it| it.start < hit.range.end)];
        before.last().is_some_and(|it| hit.range.start < it.end)
    };
    // A value that imitates our own text stands in the result with its label.
    let labelled = content.iter().map(|datum| (imitation::labelled(&datum.text), datum));
    let forms: IndexMap<_, _> = labelled.chain(content.iter().map(|datum| (datum.text.clone(), datum))).collect();
    let values = Respelled::new(forms.keys().map(String::as_str));
    let with_value = |hit: Match| {
        let datum = forms.get(&hit.datum.text).or_else(|| forms.get(values.value(&hit.datum.text)?))?;
        Some((hit, *datum))
    };
    view.search_all(&|text: &str, place| values.find(text, place))
        .into_iter()
        .filter(overlaps)
        .filter_map(with_value)
        .collect()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(view: &ResultView, pick: &Pick, content: &[Datum], gate: &mut Gate) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (hit, datum) in tainted(view, pick, content) {
        match gate.clear(&Picked::Content(datum.clone())) {
            Some(cleared) if cleared.datum() == datum => {}
            Some(cleared) => edits.push(hit.replace(&cleared.datum().text)),
            None => return strip(view, pick),
        }
    }
    edits
}
