//! The experiment itself: a message in, edits and records out. Nothing here does I/O or reads a clock.

mod assign;
mod call;
mod instructions;
mod listing;
mod naming;
mod result;
pub mod route;

use std::sync::Arc;

pub use assign::{Cell, Pins, Run};
pub use call::Call;
pub use naming::{Name, Origin};

use crate::policy::{Arm, Policy};
use crate::record::redact::Redactor;

pub struct Engine {
    pub policy: Arc<Policy>,
    pub pins: Pins,
    pub redactor: Redactor,
    pub record_results: bool,
}

impl Engine {
    fn arm(&self, run: Option<&Run>) -> Option<&Arm> {
        match run?.cell {
            Cell::Arm { arm } => self.policy.arms.get(arm),
            Cell::Holdout => None,
        }
    }

    /// The rules that a run's results get, or those of a call in no run.
    fn rules(&self, run: Option<&Run>) -> &[usize] {
        match run {
            Some(_) => self.arm(run).map_or(&[], |arm| &arm.rules),
            None => &self.policy.common_rules,
        }
    }
}

#[cfg(test)]
mod tests;
