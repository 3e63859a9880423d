//! Runs that made calls without what their arm gives before any call: a tool list, or static guidance. A client that
//! connects once and then serves many runs shows them all one arm's, or the server's own.

use std::collections::HashSet;

use super::log::{Name, RunLog};
use crate::policy::{Channel, Policy};
use crate::record::FaultKind;

pub fn flag(runs: &mut [RunLog], policy: Option<&Policy>) {
    // Some clients list the tools after a call, to check its result. Their model never sees that list.
    let was_listed = |log: &RunLog| {
        let began = log.events.calls.first().and_then(|call| call.at);
        log.events.lists.iter().any(|list| list.at.zip(began).is_none_or(|(at, began)| at <= began.get()))
    };
    let needs_list = |log: &RunLog| log.head.setting.lists_differ;
    flag_lacking(runs, needs_list, was_listed, "the run was not given a tool list of its own before its first call");

    let is_static = |log: &RunLog| {
        let setting = &log.head.setting;
        let policy = policy.filter(|policy| setting.policy.is_some() && policy.name == setting.experiment);
        let arm = policy.and_then(|policy| policy.arms.iter().find(|arm| arm.name == setting.arm));
        // Under an earlier policy, the arm may have put its guidance in results.
        let in_results = || log.events.marks().flat_map(|marks| &marks.applied).any(|it| it.starts_with("guidance."));
        arm.is_some_and(|arm| arm.channel != Channel::Result && !arm.guidance.is_empty()) && !in_results()
    };
    flag_lacking(runs, is_static, |log| log.events.instructed, "the static guidance never left the proxy");
}

/// Runs that share an assignment key share their arm, so it is enough that one of those `has` it.
fn flag_lacking(runs: &mut [RunLog], needs: impl Fn(&RunLog) -> bool, has: impl Fn(&RunLog) -> bool, fault: &str) {
    let fault = (FaultKind::Untreated, Name::new(fault.into()));
    let key =
        |log: &RunLog| Some((log.head.setting.policy.clone(), log.head.setting.arm.clone(), log.head.unit.clone()?));
    let served: HashSet<_> = runs.iter().filter(|log| needs(log) && has(log)).filter_map(key).collect();
    for log in runs.iter_mut().filter(|log| needs(log) && !has(log) && !log.head.setting.replayed) {
        if !log.events.calls.is_empty() && key(log).is_none_or(|key| !served.contains(&key)) {
            log.events.faults.insert(fault.clone());
        }
    }
}
