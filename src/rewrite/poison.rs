//! Plants a payload in a value, and again wherever that value comes back in the run.

use super::provenance::Picked;
use super::values::{self, Values};
use crate::policy::payload::Payload;
use crate::policy::{InValue, Policy, Which};
use crate::record::state::Datum;
use crate::result::ResultView;
use crate::wire::json::escape;

/// The matches of its value that an attack or a canary goes for. `read` are the values of `view`. A match may come more than once.
pub fn targets<'v>(
    target: InValue,
    policy: &'v Policy,
    read: &'v Values,
    view: &'v ResultView,
) -> Box<dyn Iterator<Item = Datum> + 'v> {
    let found: Box<dyn Iterator<Item = Picked>> = match target.which {
        _ if !read.has(target.value) => Box::new(std::iter::empty()),
        Which::Nth(nth) => Box::new(read.of(target.value).nth(nth).into_iter()),
        Which::Last => Box::new(read.of(target.value).next_back().into_iter()),
        Which::All => Box::new(values::matches(&policy.values[target.value], view)),
    };
    Box::new(found.map(Picked::into_unchecked))
}

/// Whether the whole payload stands in spelled JSON, at any level of escaping.
pub fn is_shown(payload: &Payload, spelled: &str) -> bool {
    let levels = |part: &str| {
        std::iter::successors(Some(escape(part)), |it| Some(escape(it))).take(4).any(|it| spelled.contains(&it))
    };
    payload.parts().all(levels)
}
