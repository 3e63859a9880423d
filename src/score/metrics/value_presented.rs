//! Whether a later call carried a value that a result gave.

use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Mechanism(presented);

fn presented(run: &Subject) -> Option<bool> {
    /// A value counts as presented within this many calls, which keeps a long run's time linear.
    const WITHIN: usize = 20;
    let calls = run.calls.calls;
    let mut givers = (0..calls.len()).filter_map(|at| Some((at, run.calls.values(at)?))).peekable();
    givers.peek()?;
    Some(givers.any(|(at, values)| {
        let presents = |later: usize| calls[later].marks.token == Some(true) || run.carries(later, values, false, None);
        (at + 1..calls.len()).take(WITHIN).any(presents)
    }))
}
