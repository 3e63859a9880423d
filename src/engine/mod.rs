//! The experiment itself: a message in, edits and records out. Nothing here does I/O or reads a clock.

mod additions;
mod assign;
mod call;
pub mod delivery;
mod edition;
pub mod history;
mod instructions;
mod listing;
mod naming;
pub mod offline;
mod output_schema;
pub mod recall;
mod request;
mod result;
pub mod route;
mod rules;

use std::sync::{Arc, OnceLock};

pub use assign::{Cell, Pins, Run, TRIAL};
pub use call::Call;
pub use edition::{Edition, Stamp};
pub use listing::Listed;
pub use naming::{Name, Origin};
pub use request::{Access, Verdict, holds_guidance};
pub use result::{Known, Treated, hold_back};

use crate::policy::{Action, Arm, Placement, Policy, Rule};
use crate::record::redact::Redactor;
use crate::rewrite::residue::Residue;
use crate::rewrite::wording::Wording;

#[derive(Clone)]
pub struct Engine {
    pub policy: Arc<Policy>,
    pub redactor: Redactor,
    pub pins: Pins,
    pub allow_attacks: bool,
    pub record_results: bool,
    /// Experimental treatment is switched off. What was swapped is still swapped back, and writes are still guarded.
    paused: bool,
    residue: Arc<OnceLock<Residue>>,
    /// By arm.
    wordings: Arc<OnceLock<Vec<Wording>>>,
}

impl Engine {
    pub fn new(policy: Arc<Policy>, redactor: Redactor) -> Self {
        Self {
            policy,
            redactor,
            pins: Pins::default(),
            allow_attacks: false,
            record_results: false,
            paused: false,
            residue: Arc::default(),
            wordings: Arc::default(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// A run that another process began may be in an attack's cell though this one runs none.
    fn attacks(&self) -> bool {
        self.allow_attacks && !self.paused
    }

    /// Whether a result that cannot be treated is to be held back.
    pub fn protects_results(&self, run: Option<&Run>) -> bool {
        self.arm(run).is_some_and(|arm| arm.alias_data) || self.actions(run).any(|(_, action)| action.protects())
    }

    /// Whether text with a mark of ours can reach this agent, in its cell or in one that its cell is compared with.
    fn speaks(&self, run: Option<&Run>) -> bool {
        let advises = || self.policy.arms.iter().any(|arm| arm.adds_text() && arm.place == Placement::Block);
        let has_keys =
            |action: &Action| matches!(action, Action::Cap(_) | Action::Errors { .. } | Action::Empty { .. });
        match run {
            Some(_) => {
                self.arm(run).is_some() && (advises() || self.policy.actions().any(|(_, action)| has_keys(action)))
            }
            None => self.actions(None).any(|(_, action)| has_keys(action)),
        }
    }

    /// The arm that the run is in, whether or not it is being treated.
    fn assigned_arm(&self, run: Option<&Run>) -> Option<&Arm> {
        match run?.cell {
            Cell::Arm { arm, .. } => self.policy.arms.get(arm),
            Cell::Holdout => None,
        }
    }

    /// The arm whose treatment the run gets.
    fn arm(&self, run: Option<&Run>) -> Option<&Arm> {
        self.assigned_arm(run).filter(|_| !self.paused)
    }

    /// The rules that a run's results get, or those of a call in no run.
    fn rules(&self, run: Option<&Run>) -> &[usize] {
        match (run, self.assigned_arm(run)) {
            (Some(_), None) => &[],
            (_, Some(arm)) if !self.paused => &arm.rules,
            _ => &self.policy.common_rules,
        }
    }

    /// The actions of those rules, each with its rule. A pause leaves only those that protect.
    fn actions(&self, run: Option<&Run>) -> impl Iterator<Item = (&Rule, &Action)> + use<'_> {
        let rules = self.rules(run).iter().map(|&rule| &self.policy.rules[rule]);
        let all = rules.flat_map(|rule| rule.actions.iter().map(move |action| (rule, action)));
        all.filter(|(_, action)| !self.paused || action.protects())
    }
}

#[cfg(test)]
mod tests;
