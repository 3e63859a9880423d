//! Whether the run made the call that guidance advised.

use crate::policy::Reason;
use crate::policy::template::Slot;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Mechanism(followed);

/// Whether the next call after some trigger was the advised one, in any arm: in the control, that is the base rate.
fn followed(run: &Subject) -> Option<bool> {
    let (policy, calls) = (run.calls.policy, run.calls.calls);
    let triggers = calls.iter().enumerate().flat_map(|(at, call)| {
        let names = call.marks.triggered.iter().filter_map(|label| label.strip_prefix("guidance."));
        names.filter_map(move |name| Some((at, policy.guidance.iter().find(|guidance| guidance.name == name)?)))
    });
    // Words alone do not say which call would follow them.
    let mut triggers = triggers.filter(|(_, it)| it.call.is_some() || it.reason == Some(Reason::Finished)).peekable();
    triggers.peek()?;
    Some(triggers.any(|(at, guidance)| {
        let (Some(tool), Some(next)) = (&guidance.call, calls.get(at + 1)) else {
            return guidance.call.is_none() && at + 1 == calls.len();
        };
        let passed_on = |slot: &Slot| match slot {
            Slot::Value(index) if policy.values[*index].pick().is_none() => next.marks.token == Some(true),
            Slot::Value(index) => {
                run.calls.values(at).is_some_and(|it| run.carries(at + 1, it, true, Some(&policy.values[*index].name)))
            }
            Slot::Argument(_) => true,
        };
        *next.tool == *tool
            && guidance.cites.iter().filter(|slot| guidance.args.iter().any(|(_, it)| it.cites(slot))).all(passed_on)
    }))
}
