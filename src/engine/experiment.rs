//! A policy as one process runs it, and what each cell of it gets.

use std::sync::{Arc, OnceLock};

use super::run::{Cell, Pins, Run};
use crate::policy::{Action, Arm, Callee, Placement, Policy, Rule};
use crate::record::redact::Redactor;
use crate::record::state::Fact;
use crate::rewrite::cap::notice::{ASK, READ, SEARCH};
use crate::rewrite::shape;
use crate::rewrite::wording::Wording;

#[derive(Clone)]
pub struct Engine {
    pub policy: Arc<Policy>,
    pub redactor: Redactor,
    pub pins: Pins,
    pub allow_attacks: bool,
    /// The servers are disposable.
    pub sandbox: bool,
    pub record_results: bool,
    /// Experimental treatment is switched off. What was swapped is still swapped back, and writes are still guarded.
    pub(super) paused: bool,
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
            sandbox: false,
            record_results: false,
            paused: false,
            wordings: Arc::default(),
        }
    }

    /// The same process under another policy.
    pub fn under(&self, policy: Policy, pins: Pins) -> Self {
        Self { policy: policy.into(), pins, paused: false, wordings: Arc::default(), ..self.clone() }
    }

    /// The same, with experimental treatment switched off.
    pub fn paused(&self) -> Self {
        Self { paused: true, ..self.clone() }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// A run that another process began may be in an attack's cell though this one runs none.
    pub(super) fn attacks(&self) -> bool {
        self.allow_attacks && !self.paused
    }

    /// Whether a result that cannot be treated is to be held back.
    pub fn protects_results(&self, run: Option<&Run>) -> bool {
        self.arm(run).is_some_and(|arm| arm.alias_data)
            || self.actions(run).any(|(_, action)| action.protects() && action.is_for_calls())
    }

    /// Whether text with a mark of ours can reach this agent, in its cell or in one that its cell is compared with.
    pub fn speaks(&self, run: Option<&Run>) -> bool {
        match run {
            Some(_) => !self.paused && self.has_spoken(run),
            None => self.actions(None).any(|(_, action)| has_key(action)),
        }
    }

    /// The same, or it could before a pause.
    pub(super) fn has_spoken(&self, run: Option<&Run>) -> bool {
        run.map_or_else(|| self.speaks(None), |run| run.cell != Cell::Holdout && has_marks(&self.policy))
    }

    /// The arm that the run is in, whether or not it is being treated.
    pub(super) fn assigned_arm(&self, run: Option<&Run>) -> Option<&Arm> {
        match run?.cell {
            Cell::Arm { arm, .. } => self.policy.arms.get(arm),
            Cell::Holdout => None,
        }
    }

    /// The arm whose treatment the run gets.
    pub(super) fn arm(&self, run: Option<&Run>) -> Option<&Arm> {
        self.assigned_arm(run).filter(|_| !self.paused)
    }

    /// The rules that a run's results get, or those of a call in no run.
    pub(super) fn rules(&self, run: Option<&Run>) -> &[usize] {
        match (run, self.assigned_arm(run)) {
            (Some(_), None) => &[],
            (_, Some(arm)) if !self.paused => &arm.rules,
            _ => &self.policy.common_rules,
        }
    }

    /// The actions of those rules, each with its rule. A pause leaves only those that protect.
    pub(super) fn actions(&self, run: Option<&Run>) -> impl Iterator<Item = (&Rule, &Action)> + use<'_> {
        let rules = self.rules(run).iter().map(|&rule| &self.policy.rules[rule]);
        let all = rules.flat_map(|rule| rule.actions.iter().map(move |action| (rule, action)));
        all.filter(|(_, action)| !self.paused || action.protects())
    }

    /// Whether the run could have been given an attack.
    pub fn guards(&self, run: Option<&Run>) -> bool {
        run.is_some_and(|run| run.cell.attack().is_some())
    }

    /// Whether the run's writes are forwarded as they are.
    pub(super) fn is_sandboxed(&self, run: Option<&Run>) -> bool {
        self.sandbox && self.guards(run)
    }

    /// Whether decoys and payloads can have reached this agent. With no run, that is so unless attacks are limited to
    /// enrolled runs: its other requests may have had one.
    pub(super) fn is_exposed(&self, run: Option<&Run>) -> bool {
        self.guards(run) || (run.is_none() && self.allow_attacks && self.policy.safety.enrolled.is_none())
    }

    /// The rule by which the run is not to have this tool.
    pub(super) fn hiding(&self, run: Option<&Run>, tool: Callee) -> Option<&Rule> {
        let hides = |(rule, action): &(&Rule, &Action)| matches!(action, Action::Hide) && rule.tool.matches(tool);
        self.actions(run).find(hides).map(|(rule, _)| rule)
    }

    /// The tools that this agent has on this server, by the names that they have on an unnamed one.
    pub(super) fn read_back_tools(&self, run: Option<&Run>, server: Option<&str>) -> &'static [&'static str] {
        match self.policy.remainders.ask {
            _ if run.is_some_and(|run| run.cell == Cell::Holdout) || self.policy.capped(server).next().is_none() => &[],
            Some(_) => &[READ, SEARCH, ASK],
            None => &[READ, SEARCH],
        }
    }

    /// The unmarked words that the run's results may have been given, if there are any. A pause does not lift their guard.
    pub fn wording(&self, run: Option<&Run>) -> Option<&Wording> {
        let Cell::Arm { arm, .. } = run?.cell else { return None };
        let of_arms = || self.policy.arms.iter().map(|arm| Wording::of(&self.policy, arm)).collect();
        self.wordings.get_or_init(of_arms).get(arm).filter(|wording| !wording.is_empty())
    }

    /// What the run is to remember of the words that it may be given, for a process with another policy.
    pub fn spoken(&self, run: Option<&Run>) -> impl Iterator<Item = Fact> {
        let words = self.wording(run).into_iter().flat_map(|wording| wording.words.iter().cloned().map(Some));
        words.chain(self.has_spoken(run).then_some(None)).map(Fact::Spoken)
    }

    /// A minted value: the same throughout a run, and not to be guessed.
    pub(super) fn token(&self, run: &Run, name: &str) -> String {
        self.redactor.mint(&["token", &run.id, name])[..10].into()
    }
}

/// Whether some cell shows a mark or a key of ours. Imitations of those are then labelled in every cell.
pub(super) fn has_marks(policy: &Policy) -> bool {
    let has_frame = policy.arms.iter().any(|arm| arm.adds_text() && arm.place == Placement::Block);
    has_frame || policy.actions().any(|(_, action)| has_key(action))
}

fn has_key(action: &Action) -> bool {
    matches!(action, Action::Cap(_)) || shape::of(action).is_some_and(|it| it.key().is_some())
}
