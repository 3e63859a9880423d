//! Whether the run read back what a cap cut.

use crate::policy::OUR_TOOLS;
use crate::score::metric::{Measure, Needs};

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Mechanism(|run| {
    let reads_back = run.calls.calls.iter().any(|call| call.tool.starts_with(OUR_TOOLS));
    run.calls.policy.caps().next().map(|_| reads_back)
});
