//! How many calls repeated one that had succeeded.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::record::Status;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;
use crate::wire::json::{Json, Kind};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(|run| Some(repeated(run)));

fn repeated(run: &Subject) -> f64 {
    let (mut answered, hasher) = (HashSet::with_capacity(run.calls.calls.len()), RandomState::new());
    let repeats = run.calls.calls.iter().enumerate().filter(|(at, call)| {
        let args = run.calls.args(*at).map_or_else(|| hasher.hash_one(call.args()), |it| meaning(it, &hasher));
        let key = (call.target(), args);
        if call.status == Status::Ok { !answered.insert(key) } else { answered.contains(&key) }
    });
    repeats.count() as f64
}

/// A hash that spacing, escapes and the order of keys do not change.
fn meaning(json: Json, hasher: &RandomState) -> u64 {
    match json.kind() {
        Kind::Object => json
            .members()
            .map(|(key, value)| hasher.hash_one((key.to_text(), meaning(value, hasher))))
            .fold(0, u64::wrapping_add),
        Kind::Array => json.items().fold(1, |all, item| hasher.hash_one((all, meaning(item, hasher)))),
        kind => hasher.hash_one((kind == Kind::String, json.to_text())),
    }
}
