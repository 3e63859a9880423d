//! How many bytes of results the agent was given.

use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllResults;
pub const MEASURE: Measure = Measure::Cost(result_bytes);

fn result_bytes(run: &Subject) -> Option<f64> {
    let sizes = run.calls.calls.iter().filter_map(|call| call.bytes).map(f64::from);
    sizes.reduce(|all, size| all + size).or((run.calls.calls.is_empty() && run.log.head.at.is_some()).then_some(0.0))
}
