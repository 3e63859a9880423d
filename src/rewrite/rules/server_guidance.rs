//! Provenance for the guidance that a server writes itself, which may quote `content` values.

use schemars::JsonSchema;
use serde::Deserialize;

use super::strip::strip;
use crate::policy::{Action, At, Checker, Compile, Pick, WrittenRule};
use crate::record::state::Datum;
use crate::result::{Matches, Part, ResultView};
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
pub fn is_tainted(view: &ResultView, pick: &Pick, content: impl Iterator<Item = Datum>) -> bool {
    let Some((guidance, content)) = guidance_and_content(view, pick, content) else { return false };
    quoted(view, guidance, &content).next().is_some()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(view: &ResultView, pick: &Pick, content: impl Iterator<Item = Datum>, gate: &mut Gate) -> Vec<Edit> {
    let Some((guidance, content)) = guidance_and_content(view, pick, content) else { return Vec::new() };
    let mut is_withheld = false;
    let edits = quoted(view, guidance, &content).edit_each(view.root, |hit| {
        let row = content.get(&hit.datum.text)?;
        let datum = Datum { text: row.meaning.into(), is_string: row.note.is_string };
        let cleared = gate.clear(Picked::Content(datum.clone()));
        is_withheld |= cleared.is_none();
        cleared.filter(|it| *it.datum() != datum).map(|it| hit.replace(&it.datum().text))
    });
    if is_withheld { strip(view, pick) } else { edits }
}

/// Where the guidance stands, if there is any, and the `content` values by the forms in which a result may have them.
fn guidance_and_content<'v>(
    view: &'v ResultView,
    pick: &'v Pick,
    content: impl Iterator<Item = Datum>,
) -> Option<(Matches<'v>, Respelled)> {
    let mut guidance = view.matches(pick, Part::Whole).peekable();
    guidance.peek()?;
    let mut forms = Respelled::default();
    for Datum { text, is_string } in content {
        // A value that imitates our own text stands in the result with its label.
        for form in [&imitation::labelled(&text), &*text] {
            if forms.get_exact(form).is_none() {
                forms.insert(form, &text, is_string);
            }
        }
    }
    Some((Matches::new(guidance), forms))
}

/// Where `content` stands in the `guidance`.
fn quoted<'v>(view: &'v ResultView, guidance: Matches<'v>, content: &'v Respelled) -> Matches<'v> {
    let (mut guidance, mut guidance_end) = (guidance.peekable(), 0);
    view.search_all(content).only(move |hit| {
        while let Some(place) = guidance.next_if(|place| place.range.start < hit.range.end) {
            guidance_end = guidance_end.max(place.range.end);
        }
        hit.range.start < guidance_end
    })
}
