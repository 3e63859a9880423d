//! Whether a run's failure is the agent's, and whether it ran to its end.

use std::collections::HashMap;

use super::log::{CallLog, Events};
use crate::record::fault::Doubt;
use crate::wire::model::{OVERFLOW, UNANSWERED};

impl Events {
    /// Whether something that is not the agent's doing may be why it stopped: a fault that it never got past.
    pub(super) fn is_hindered(&self) -> bool {
        let failed = |call: &CallLog| {
            call.status.is_fault() || (call.marks.unanswered && self.gave_up_after(call.micros.into()))
        };
        let last_of_each = || self.calls.iter().map(|call| (call.target(), call)).collect::<HashMap<_, _>>();
        let model_failed = self.turns.last().is_some_and(|turn| match turn.stop_reason.as_deref() {
            Some(UNANSWERED) => self.gave_up_after(turn.duration_us.unwrap_or(0) as f64),
            reason => reason.is_none() && turn.error.is_some(),
        });
        (self.calls.iter().any(failed) && last_of_each().into_values().any(failed))
            || model_failed
            || self.has_unended_call()
            || self.doubts(Doubt::Failure)
            || (self.doubts(Doubt::FailureToStart) && self.calls.is_empty())
    }

    /// An agent that goes in circles until its trial stops it is nearly always waiting for something just then. That
    /// wait is to blame only if it took half of the run's time.
    fn gave_up_after(&self, micros: f64) -> bool {
        self.reported(|it| it.duration_us.filter(|_| it.timed_out)).is_none_or(|all| 2.0 * micros >= all as f64)
    }

    /// The last request was too long for the model.
    pub(super) fn ended_in_overflow(&self) -> bool {
        let last =
            self.reported(|it| it.stop_reason.as_ref()).or(self.turns.last().and_then(|it| it.stop_reason.as_ref()));
        last.is_some_and(|reason| reason == OVERFLOW)
    }

    /// The agent crashed, timed out or overflowed, so what it did not do is no sign of what it would not.
    pub(super) fn was_cut_short(&self) -> bool {
        self.reported(|it| it.timed_out.then_some(())).is_some()
            || self.reported(|it| it.exit_status).is_some_and(|status| status != 0)
            || self.ended_in_overflow()
    }
}
