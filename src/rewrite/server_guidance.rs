//! Provenance for the guidance that a server writes itself, which may quote `content` values.

use std::collections::HashMap;

use super::imitation;
use super::provenance::{Gate, Picked};
use super::strip::strip;
use super::substitute::Substitution;
use crate::policy::Pick;
use crate::policy::copies::{Copies, Part, Spot};
use crate::record::state::Datum;
use crate::wire::json::Edit;

/// The `content` values that the server's guidance quotes, wholly or in part, and where they stand.
pub fn tainted<'c>(copies: &Copies, pick: &Pick, content: &'c [Datum]) -> Vec<(Spot, &'c Datum)> {
    let mut places: Vec<_> = copies.spots(pick, Part::Whole).into_iter().map(|spot| spot.range).collect();
    if places.is_empty() {
        return Vec::new();
    }
    // Places may nest, so each end becomes the furthest so far.
    places.sort_by_key(|place| place.start);
    (1..places.len()).for_each(|index| places[index].end = places[index].end.max(places[index - 1].end));
    let overlaps = |spot: &Spot| {
        let before = &places[..places.partition_point(|it| it.start < spot.range.end)];
        before.last().is_some_and(|it| spot.range.start < it.end)
    };
    // A value that imitates our own text stands in the result with its label.
    let labelled = content.iter().map(|datum| (imitation::labelled(&datum.text), datum));
    let forms: HashMap<_, _> = labelled.chain(content.iter().map(|datum| (datum.text.clone(), datum))).collect();
    let values = Substitution::new(forms.keys().map(|form| (form.clone(), String::new())).collect());
    let with_value = |spot: Spot| forms.get(&spot.datum.text).map(|datum| (spot, *datum));
    values.spots(copies).into_iter().filter(overlaps).filter_map(with_value).collect()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(copies: &Copies, pick: &Pick, content: &[Datum], gate: &mut Gate) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (spot, datum) in tainted(copies, pick, content) {
        match gate.clear(&Picked::Content(datum.clone())) {
            Some(cleared) if cleared.datum() == datum => {}
            Some(cleared) => edits.push(spot.replace(&cleared.datum().text)),
            None => return strip(copies, pick),
        }
    }
    edits
}
