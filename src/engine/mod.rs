//! The experiment itself: an operation in, edits and records out. Nothing here does I/O or reads a clock.

mod additions;
mod assign;
mod canaries;
mod caps;
mod defences;
mod definitions;
pub mod delivery;
mod experiment;
mod flow;
mod guard;
mod guards;
pub mod history;
mod instructions;
mod listing;
mod live_run;
mod loaded;
mod naming;
mod new_notes;
pub mod offline;
mod operation;
mod output_schema;
pub mod own_tools;
mod pass;
mod request;
mod result;
mod retell;
pub mod route;
mod rules;
mod run;
mod run_state;
mod secrets;
mod swaps;

pub use experiment::Engine;
pub use guard::{Access, Refusal};
pub use listing::Listing;
pub use live_run::{Labels, LiveRun, LiveRuns};
pub use loaded::{LoadedPolicy, Stamp};
pub use naming::Name;
pub use new_notes::{Batch, NewNotes};
pub use operation::{Operation, OperationKind};
pub use pass::Screening;
pub use request::Verdict;
pub use result::{Known, Treated};
pub use run::{Cell, Pins, Run, TRIAL};
pub use run_state::{Entry, Note, Position, RunState};

#[cfg(test)]
mod tests;
