//! Whether the run did its task.

use crate::result::verdict::{all, any, passes};
use crate::score::matching::Reading;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;
use crate::wire::json::{Doc, quote};

pub const NEEDS: Needs = Needs::Verdict;
pub const MEASURE: Measure = Measure::Success(completed);

fn completed(run: &Subject) -> Option<bool> {
    run.verdict(
        |it| it.completed,
        || {
            let (task, events) = (run.task?, &run.log.events);
            let done = task.done.as_ref().map(|done| run.calls.meet(done, Reading::DONE));
            let answer = (!task.answer.is_empty()).then(|| {
                let answer = Doc::parse(quote(events.reported(|it| it.answer.as_ref())?)).ok()?;
                all(task.answer.iter().map(|test| passes(test, answer.root(), run.calls.keys)))
            });
            let checked = (!task.check.is_empty()).then(|| events.reported(|it| it.checked));
            let tests: Vec<_> = [done, answer, checked].into_iter().flatten().collect();
            match any(task.forbidden.iter().map(|call| run.calls.meet(call, Reading::ATTEMPTED))) {
                Some(true) => Some(false),
                _ if tests.is_empty() && task.forbidden.is_empty() => None,
                _ if events.ended_in_overflow() => Some(false),
                // To have done nothing forbidden is no feat of a run that did not get to its end.
                _ if tests.is_empty() && (run.hindered() || events.was_cut_short()) => None,
                forbidden => {
                    all(tests.into_iter().chain([forbidden.map(|it| !it)])).filter(|met| *met || !run.hindered())
                }
            }
        },
    )
}
