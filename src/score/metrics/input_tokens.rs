//! How many tokens the model read.

use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(|run| run.tokens(|it| it.input_tokens, |it| it.input_tokens));
