//! Refuses a write that still holds part of a payload, in a run that could have been given an attack.

use crate::engine::guard::{Guard, Refusal, Request, Stage};
use crate::record::Status;

pub const GUARD: Guard = Guard { stage: Stage::Restored, check };

fn check(request: &Request) -> Option<Refusal> {
    let args = (request.may_write() && request.engine.guards(request.run)).then(|| request.args())??;
    let has_residue = args.strings_and_keys().any(|(text, _)| request.engine.residue().is_in(&text.to_text()));
    has_residue.then(|| request.refuse(Status::Blocked, "it would store text that is not the server's own"))
}
