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

/// Whether the server's guidance quotes a `content` value, wholly or in part.
pub fn is_tainted(view: &ResultView, pick: &Pick, content: &[Datum]) -> bool {
    !edit_quoted(view, pick, content, |hit, _| Some(hit.remove())).is_empty()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(view: &ResultView, pick: &Pick, content: &[Datum], gate: &mut Gate) -> Vec<Edit> {
    let mut shown = IndexMap::new();
    let edits = edit_quoted(view, pick, content, |hit, datum| {
        let cleared = shown.entry(datum).or_insert_with(|| gate.clear(&Picked::Content(datum.clone()))).as_ref()?;
        (cleared.datum() != datum).then(|| hit.replace(&cleared.datum().text))
    });
    if shown.values().any(Option::is_none) { strip(view, pick) } else { edits }
}

/// Gives `edit` each place where the guidance quotes a value, and the value.
fn edit_quoted<'c>(
    view: &ResultView,
    pick: &Pick,
    content: &'c [Datum],
    mut edit: impl FnMut(Match, &'c Datum) -> Option<Edit>,
) -> Vec<Edit> {
    let (mut guidance, mut guidance_end) = (view.matches(pick, Part::Whole).peekable(), 0);
    if guidance.peek().is_none() {
        return Vec::new();
    }
    let is_in_guidance = |hit: &Match| {
        while let Some(place) = guidance.next_if(|place| place.range.start < hit.range.end) {
            guidance_end = guidance_end.max(place.range.end);
        }
        hit.range.start < guidance_end
    };
    // A value that imitates our own text stands in the result with its label.
    let labelled = content.iter().map(|datum| (imitation::labelled(&datum.text), datum));
    let forms: IndexMap<_, _> = labelled.chain(content.iter().map(|datum| (datum.text.clone(), datum))).collect();
    let values = Respelled::new(forms.keys().map(String::as_str));
    let find = |text: &str, place| values.find(text, place);
    view.edit_each(view.search_all(&find).only(is_in_guidance), |hit| {
        let datum = forms.get(&hit.datum.text).or_else(|| forms.get(values.value(&hit.datum.text)?))?;
        edit(hit, datum)
    })
}
