//! Puts the user's words in place of a server's, in both copies.

use super::provenance::Picked;
use super::values::Values;
use crate::policy::template::Template;
use crate::policy::{Pick, Word};
use crate::result::{Match, Part, ResultView};
use crate::wire::json::Edit;
use crate::wire::mcp;

/// A result is left alone if it lacks a value that the words cite, or if the server did not mint that after all.
pub fn replace(view: &ResultView, pick: &Pick, with: &Template<Word>, values: &Values) -> Vec<Edit> {
    let minted = |index: usize| match values.0[index].first()? {
        Picked::Server(datum) => Some(datum.text.clone()),
        Picked::Content(_) => None,
    };
    if with.slots().any(|word| matches!(word, Word::Value(index) if minted(*index).is_none())) {
        return Vec::new();
    }
    let reword = |hit: &Match| {
        let words = with.fill(|word| match word {
            Word::Original => hit.datum.text.clone(),
            Word::Value(index) => minted(*index).unwrap_or_default(),
        });
        (words != hit.datum.text).then(|| hit.replace(&words))
    };
    view.matches(pick, Part::Whole).iter().filter(|hit| !hit.datum.is_absent()).filter_map(reword).collect()
}

/// Of a result with both copies, the one in which `pick` finds nothing.
pub fn missed_copy(view: &ResultView, pick: &Pick) -> Option<&'static str> {
    let structured = view.structured.filter(|_| !view.texts.is_empty())?.span();
    let matches = view.matches(pick, Part::Whole);
    match matches.iter().filter(|hit| structured.contains(&hit.range.start)).count() {
        0 => Some(mcp::STRUCTURED),
        count => (count == matches.len()).then_some("the text"),
    }
}
