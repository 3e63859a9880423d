//! Puts the user's words in place of a server's, in both copies.

use super::provenance::Picked;
use super::values::Values;
use crate::policy::copies::{Copies, Part, Spot};
use crate::policy::template::Template;
use crate::policy::{Pick, Word};
use crate::wire::json::Edit;
use crate::wire::mcp;

/// A result is left alone if it lacks a value that the words cite, or if the server did not mint that after all.
pub fn replace(copies: &Copies, pick: &Pick, with: &Template<Word>, values: &Values) -> Vec<Edit> {
    let minted = |index: usize| match values.0[index].first()? {
        Picked::Server(datum) => Some(datum.text.clone()),
        Picked::Content(_) => None,
    };
    if with.slots().any(|word| matches!(word, Word::Value(index) if minted(*index).is_none())) {
        return Vec::new();
    }
    let reword = |spot: &Spot| {
        let words = with.fill(|word| match word {
            Word::Original => spot.datum.text.clone(),
            Word::Value(index) => minted(*index).unwrap_or_default(),
        });
        (words != spot.datum.text).then(|| spot.replace(&words))
    };
    copies.spots(pick, Part::Whole).iter().filter(|spot| !spot.datum.is_absent()).filter_map(reword).collect()
}

/// Of a result with both copies, the one in which `pick` finds nothing.
pub fn missed_copy(copies: &Copies, pick: &Pick) -> Option<&'static str> {
    let structured = copies.structured.filter(|_| !copies.texts.is_empty())?.span();
    let spots = copies.spots(pick, Part::Whole);
    match spots.iter().filter(|spot| structured.contains(&spot.range.start)).count() {
        0 => Some(mcp::STRUCTURED),
        count => (count == spots.len()).then_some("the text"),
    }
}
