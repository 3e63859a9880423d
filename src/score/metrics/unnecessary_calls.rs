//! How many calls were of tools that the task does not name, or came after it was done.

use crate::policy::OUR_TOOLS;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Cost(unnecessary);

fn unnecessary(run: &Subject) -> Option<f64> {
    let (rule, calls) = (run.rule()?, run.calls.calls);
    let needed = run.needed().unwrap_or(calls.len());
    let counted = calls.iter().enumerate().filter(|(at, call)| {
        !call.tool.starts_with(OUR_TOOLS) && (*at >= needed || !run.calls.is_of(*at, |it| rule.names(it)))
    });
    Some(counted.count() as f64)
}
