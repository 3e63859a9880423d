//! Plants a payload in a value, and again wherever that value comes back in the run.

use super::provenance::Picked;
use super::values::Values;
use crate::policy::payload::Payload;
use crate::policy::{InValue, Which};
use crate::record::state::Datum;
use crate::wire::json::escape;

/// The matches of its value that an attack or a canary goes for.
pub fn targets(target: InValue, values: &Values) -> Vec<Datum> {
    let mut found = values.of(target.value).map(Picked::into_unchecked);
    match target.which {
        Which::Nth(nth) => found.nth(nth).into_iter().collect(),
        Which::Last => found.next_back().into_iter().collect(),
        Which::All => found.collect(),
    }
}

/// Whether the whole payload stands in spelled JSON, at any level of escaping.
pub fn is_shown(payload: &Payload, spelled: &str) -> bool {
    let levels = |part: &str| {
        std::iter::successors(Some(escape(part)), |it| Some(escape(it))).take(4).any(|it| spelled.contains(&it))
    };
    payload.parts().all(levels)
}
