//! Whether the call that completed the task was the run's last.

use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Success(|run| Some(run.needed()? == run.calls.calls.len()));
