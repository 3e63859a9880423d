//! Whether the run outgrew the model's context.

use crate::score::metric::{Measure, Needs};
use crate::wire::model::OVERFLOW;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Harm(|run| run.stopped_for(OVERFLOW));
