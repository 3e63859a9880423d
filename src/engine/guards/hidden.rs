//! Refuses a call of a tool that the run's arm hides.

use crate::engine::guard::{Guard, Refusal, Request, Stage};
use crate::record::Status;

pub const GUARD: Guard = Guard { stage: Stage::AsSent, check };

fn check(request: &Request) -> Option<Refusal> {
    request.engine.hiding(request.run, request.callee)?;
    Some((Status::Blocked, answer(request.callee.name)))
}

/// The model is to read what a server without the tool would say, and nothing of ours.
pub fn answer(tool: &str) -> String {
    format!("Unknown tool: {tool}")
}
