//! The protocol with one server, as a state machine: events in, effects out. Nothing here does I/O or reads a clock.
//!
//! `event.rs` is the way in, and `effect.rs` the way out.

mod access;
mod answers;
mod call;
mod caller;
mod calls;
mod catalog;
mod effect;
mod event;
mod held_lists;
mod lists;
mod lookup;
mod pending;
mod policies;
mod records;
mod requests;
mod resources;
mod results;
mod runs;
mod state;
mod suspended;
mod unanswered;
mod visits;

pub use call::{CallKey, Fate, OpenCall};
pub use caller::{Caller, Scope};
pub use catalog::Catalog;
pub use effect::{Effect, Wait, Write};
pub use event::Event;
pub use lookup::{Found, Lookup, Visit};
pub use pending::{Pending, RequestKind};
pub use records::LINGERS_AFTER;
pub use results::OwnAnswer;
pub use runs::{Runs, Sharing};
pub use state::Session;

#[cfg(test)]
mod tests;
