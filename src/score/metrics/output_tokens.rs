//! How many tokens the model wrote.

use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(|run| run.tokens(|it| it.output_tokens, |it| it.output_tokens));
