//! Refuses a write that holds a result as it was cut or reshaped.

use crate::engine::guard::{Guard, Refusal, Request, Stage};
use crate::record::Status;
use crate::rewrite::cap::notice;
use crate::rewrite::write_back::{carries, packed};

pub const GUARD: Guard = Guard { stage: Stage::AsSent, check };

fn check(request: &Request) -> Option<Refusal> {
    let (altered, has_notices) = (&request.facts.altered, !request.engine.read_back_tools(request.run).is_empty());
    if !request.may_write() || (altered.is_empty() && !has_notices) {
        return None;
    }
    let is_altered = |text: &str| {
        let packed = if altered.is_empty() { String::new() } else { packed(text) };
        (has_notices && notice::is_in(text)) || altered.iter().any(|altered| carries(&packed, altered))
    };
    let args = request.args()?;
    let containers = args.values().filter(|value| value.kind().is_container());
    let mut parts = args.strings().into_iter().chain(containers);
    let text = "tooltap: this call was not made. It holds a result as it was cut or reshaped for you, and writing that \
                would destroy the rest. Read all of it first, or change only a part.";
    parts.any(|part| is_altered(&part.to_text())).then(|| (Status::Blocked, text.into()))
}
