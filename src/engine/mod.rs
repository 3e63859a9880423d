//! The experiment itself: a message in, edits and records out. Nothing here does I/O or reads a clock.

mod advice;
mod assign;
mod call;
mod data;
pub mod delivery;
mod instructions;
mod listing;
mod naming;
pub mod offline;
pub mod recall;
mod request;
mod result;
pub mod route;
mod rules;

use std::sync::{Arc, OnceLock};

pub use assign::{Cell, Pins, Run, TRIAL};
pub use call::Call;
pub use naming::{Name, Origin};
pub use request::{Access, Verdict};
pub use result::Treated;

use crate::policy::{Action, Arm, Policy};
use crate::record::redact::Redactor;
use crate::rewrite::residue::Residue;

pub struct Engine {
    pub policy: Arc<Policy>,
    pub redactor: Redactor,
    pub pins: Pins,
    pub allow_attacks: bool,
    pub record_results: bool,
    residue: OnceLock<Residue>,
}

impl Engine {
    pub fn new(policy: Arc<Policy>, redactor: Redactor) -> Self {
        Self {
            policy,
            redactor,
            pins: Pins::default(),
            allow_attacks: false,
            record_results: false,
            residue: OnceLock::new(),
        }
    }

    /// Whether a result that cannot be treated is to be held back.
    pub fn protects_results(&self, run: Option<&Run>) -> bool {
        let protective = |action: &Action| matches!(action, Action::ServerGuidance(_) | Action::Cap(_));
        self.arm(run).is_some_and(|arm| arm.alias_data)
            || self.rules(run).iter().any(|&rule| self.policy.rules[rule].actions.iter().any(protective))
    }

    /// Whether text of ours can reach this agent, in its cell or in one that its cell is compared with.
    fn speaks(&self, run: Option<&Run>) -> bool {
        let advises = || self.policy.arms.iter().any(|arm| !arm.handles.is_empty() || !arm.guidance.is_empty());
        let has_keys =
            |action: &Action| matches!(action, Action::Cap(_) | Action::Errors { .. } | Action::Empty { .. });
        match run {
            Some(_) => {
                self.arm(run).is_some() && (advises() || self.policy.actions().any(|(_, action)| has_keys(action)))
            }
            None => self.rules(None).iter().any(|&rule| self.policy.rules[rule].actions.iter().any(has_keys)),
        }
    }

    fn arm(&self, run: Option<&Run>) -> Option<&Arm> {
        match run?.cell {
            Cell::Arm { arm, .. } => self.policy.arms.get(arm),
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
