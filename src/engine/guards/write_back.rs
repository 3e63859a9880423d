//! Refuses a write that holds a result as it was cut or reshaped.

use crate::engine::guard::{Guard, Refusal, Request, Stage};
use crate::record::Status;
use crate::rewrite::cap::{notice, remainder};
use crate::rewrite::write_back;

pub const GUARD: Guard = Guard { stage: Stage::AsSent, check };

fn check(request: &Request) -> Option<Refusal> {
    let Request { engine, run, facts, .. } = request;
    let has_cuts = !facts.altered.is_empty() || (engine.policy.caps().next().is_some() && engine.has_spoken(*run));
    if !request.may_write() || !has_cuts {
        return None;
    }
    let was_paged = |pages: usize| facts.paging.values().any(|paging| paging.pages == pages);
    let has_our_line = |text: &str| notice::is_in(text) || remainder::page_headers(text).any(was_paged);
    let text = "tooltap: this call was not made. It holds a result as it was cut or reshaped for you, and writing that \
                would destroy the rest. Read all of it first, or change only a part.";
    let is_altered = request.texts().any(has_our_line) || write_back::is_among(request.texts(), facts);
    is_altered.then(|| (Status::Blocked, text.into()))
}
