//! Whether our text was seen in a request to the model.

use crate::result::verdict::all;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Mechanism(delivered);

/// Of the runs in which the model was asked again after text of ours had left, and the tap knew what to look for.
fn delivered(run: &Subject) -> Option<bool> {
    let (events, turns) = (&run.log.events, &run.log.events.turns);
    let asked = turns.last()?.at_us?;
    let shown = events.calls.iter().any(|call| call.marks.shown && call.at.is_some_and(|at| at.get() < asked));
    let arrived = |of_results: bool| {
        let names_one = |seqs: &Vec<u64>| seqs.iter().any(|seq| (*seq > 0) == of_results);
        let found = turns.iter().any(|turn| names_one(&turn.delivered));
        (found || turns.iter().any(|turn| turn.missing.as_ref().is_none_or(names_one))).then_some(found)
    };
    let verdicts = [shown.then(|| arrived(true)), events.instructed.then(|| arrived(false))];
    all(verdicts.into_iter().flatten()).filter(|_| shown || events.instructed)
}
