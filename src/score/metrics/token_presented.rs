//! Whether a call presented the token that was minted for the run.

use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Mechanism(token_presented);

fn token_presented(run: &Subject) -> Option<bool> {
    let mut marks = run.calls.calls.iter().filter_map(|call| call.marks.token).peekable();
    (run.calls.policy.mints().next().is_some() || marks.peek().is_some()).then(|| marks.any(|presented| presented))
}
