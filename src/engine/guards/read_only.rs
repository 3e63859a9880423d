//! Keeps a run that could have been given an attack to tools that only read, and to those that the policy allows.

use crate::engine::guard::{Access, Guard, Refusal, Request, Stage};
use crate::record::Status;

pub const GUARD: Guard = Guard { stage: Stage::Restored, check };

fn check(request: &Request) -> Option<Refusal> {
    let is_allowed = || request.engine.policy.safety.allow.iter().any(|tool| tool == request.callee.name);
    if !request.may_write() || !request.engine.guards(request.run) || is_allowed() {
        return None;
    }
    Some(match request.access {
        Access::Unlisted => request.refuse(Status::UpstreamError, "the server did not list its tools, so it may write"),
        _ => request.refuse(Status::Blocked, "only tools that are marked read-only may be used here"),
    })
}
