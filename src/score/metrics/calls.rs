//! How many calls the run made.

use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(|run| Some(run.calls.calls.len() as f64));
