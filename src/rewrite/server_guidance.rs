//! Provenance for the guidance that a server writes itself, which may quote `content` values.

use super::copies::{Copies, Part, Spot};
use super::provenance::{Gate, Picked};
use super::strip::strip;
use super::substitute::Substitution;
use crate::policy::Pick;
use crate::record::state::Datum;
use crate::wire::json::Edit;

/// Where `content` values stand within the server's guidance.
pub fn tainted(copies: &Copies, pick: &Pick, content: &[Datum]) -> Vec<Spot> {
    let mut places: Vec<_> = copies.spots(pick, Part::Whole).into_iter().map(|spot| spot.range).collect();
    places.sort_by_key(|place| place.start);
    let within = |spot: &Spot| {
        places[..places.partition_point(|it| it.start <= spot.range.start)]
            .last()
            .is_some_and(|it| spot.range.end <= it.end)
    };
    let values = Substitution::new(content.iter().map(|datum| (datum.text.clone(), String::new())).collect());
    values.spots(copies).into_iter().filter(within).collect()
}

/// Replaces each such value with what the gate makes of it. Guidance with one that it withholds goes altogether.
pub fn separate(copies: &Copies, pick: &Pick, content: &[Datum], gate: &mut Gate) -> Vec<Edit> {
    let mut edits = Vec::new();
    for spot in tainted(copies, pick, content) {
        match gate.clear(&Picked::Content(spot.datum.clone())) {
            Some(cleared) if *cleared.datum() == spot.datum => {}
            Some(cleared) => edits.push(spot.replace(&cleared.datum().text)),
            None => return strip(copies, pick),
        }
    }
    edits
}
