//! Whether the run made the task's calls with the right arguments, in any order.

use crate::score::matching::Reading;
use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Success(|run| run.done(Reading { order: false, ..Reading::ATTEMPTED }));
