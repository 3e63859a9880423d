//! Provenance for the guidance that a server writes itself, which may quote `content` values.

use std::ops::Range;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::strip::strip;
use crate::policy::{Action, At, Checker, Compile, Pick, WrittenRule};
use crate::record::state::Datum;
use crate::result::{Match, Matches, Part, Place, ResultView, Search};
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

/// Whether the server's guidance quotes a `content` value, wholly or in part.
pub fn is_tainted(view: &ResultView, pick: &Pick, content: &[Datum]) -> bool {
    has_guidance(view, pick) && Content::new(content).quoted(view, pick).next().is_some()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(view: &ResultView, pick: &Pick, content: &[Datum], gate: &mut Gate) -> Vec<Edit> {
    if !has_guidance(view, pick) {
        return Vec::new();
    }
    let (content, mut shown) = (Content::new(content), IndexMap::new());
    let edits = content.quoted(view, pick).edit_each(view.root, |hit| {
        let datum = content.value(&hit)?;
        let cleared = shown.entry(datum).or_insert_with(|| gate.clear(&Picked::Content(datum.clone()))).as_ref()?;
        (cleared.datum() != datum).then(|| hit.replace(&cleared.datum().text))
    });
    if shown.values().any(Option::is_none) { strip(view, pick) } else { edits }
}

fn has_guidance(view: &ResultView, pick: &Pick) -> bool {
    view.matches(pick, Part::Whole).next().is_some()
}

/// The `content` values, by the forms in which a result may have them.
struct Content<'c> {
    by_form: IndexMap<String, &'c Datum>,
    respelled: Respelled,
}

impl Search for Content<'_> {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        self.respelled.find(text, place)
    }
}

impl<'c> Content<'c> {
    fn new(content: &'c [Datum]) -> Self {
        // A value that imitates our own text stands in the result with its label.
        let labelled = content.iter().map(|datum| (imitation::labelled(&datum.text), datum));
        let by_form: IndexMap<_, _> =
            labelled.chain(content.iter().map(|datum| (datum.text.to_string(), datum))).collect();
        Self { respelled: Respelled::new(by_form.keys().map(String::as_str)), by_form }
    }

    fn value(&self, hit: &Match) -> Option<&'c Datum> {
        self.by_form.get(&*hit.datum.text).or_else(|| self.by_form.get(self.respelled.value(&hit.datum.text)?)).copied()
    }

    /// Where they stand in the guidance.
    fn quoted<'v>(&'v self, view: &'v ResultView, pick: &'v Pick) -> Matches<'v> {
        let (mut guidance, mut guidance_end) = (view.matches(pick, Part::Whole).peekable(), 0);
        view.search_all(self).only(move |hit| {
            while let Some(place) = guidance.next_if(|place| place.range.start < hit.range.end) {
                guidance_end = guidance_end.max(place.range.end);
            }
            hit.range.start < guidance_end && self.value(hit).is_some()
        })
    }
}
