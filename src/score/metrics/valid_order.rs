//! Whether the run called the task's tools in the right order, with any arguments.

use crate::score::matching::Reading;
use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Success(|run| run.done(Reading { arguments: false, ..Reading::ATTEMPTED }));
