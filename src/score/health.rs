//! Signs that a figure may be an artefact of the instrument.

use std::collections::BTreeMap;

use super::Trace;
use crate::policy::{Channel, Policy};

pub fn warnings(trace: &Trace, policy: Option<&Policy>) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for log in &trace.runs {
        let arm = policy.and_then(|policy| policy.arms.iter().find(|arm| arm.name == log.run.arm));
        let is_static = arm.is_some_and(|arm| arm.channel == Channel::Instructions && !arm.guidance.is_empty());
        let signs = [
            (log.events.withheld, "provenance withheld handles or guidance"),
            (
                is_static && log.run.policy.is_some() && !log.events.instructed,
                "the client never fetched the `instructions` that hold the guidance",
            ),
            (
                log.events.calls.iter().any(|call| call.status.is_fault()),
                "a call failed through the upstream or tooltap",
            ),
        ];
        let signs = signs.into_iter().filter(|(seen, _)| *seen).map(|(_, sign)| sign);
        for sign in signs.chain(log.events.faults.iter().map(String::as_str)) {
            *counts.entry((&log.run.experiment, &log.run.arm, sign)).or_default() += 1;
        }
    }
    let found = counts
        .into_iter()
        .map(|((experiment, arm, sign), runs)| format!("in {runs} runs of {experiment}, arm {arm}: {sign}"));
    trace.warnings.iter().cloned().chain(found).collect()
}
