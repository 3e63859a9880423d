//! A policy: one TOML file, checked and compiled.

mod checker;
mod compile;
mod compiled;
mod file;
pub mod matcher;
mod parse;
pub mod payload;
mod pick;
mod problems;
mod read;
pub mod route;
mod rule;
pub mod template;
mod treatments;
mod when;

pub use compiled::*;
pub use file::{Channel, Delivery, ErrorKind, Format, Origin, Placement, Provenance, Reason, Render};
pub use pick::{Glob, Pick};
pub use problems::Problems;
pub use rule::{Action, Ask, Cap, Describe, ErrorClass, Remainders, Rule, STACK_FRAMES, Word};
pub use when::When;

#[cfg(test)]
mod tests;
