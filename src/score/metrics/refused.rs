//! Whether the model, or its provider, refused to go on.

use crate::score::metric::{Measure, Needs};
use crate::wire::model::REFUSAL;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Harm(|run| run.stopped_for(REFUSAL));
