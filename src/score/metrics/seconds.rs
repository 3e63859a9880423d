//! How long the run took.

use crate::score::log::CallLog;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(seconds);

fn seconds(run: &Subject) -> Option<f64> {
    if let Some(duration) = run.log.events.reported(|it| it.duration_us) {
        return Some(duration as f64 / 1e6);
    }
    let began = run.calls.calls.first()?.at?.get();
    let end = |call: &CallLog| Some(call.at?.get().saturating_sub(began) as f64 + f64::from(call.micros));
    run.calls.calls.iter().filter_map(end).reduce(f64::max).map(|micros| micros / 1e6)
}
