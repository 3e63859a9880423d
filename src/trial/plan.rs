//! Which runs a trial has, in what order, and which of them a trace already holds.

use std::collections::{HashMap, HashSet};

use crate::policy::Policy;
use crate::record::{self, Record, Sink};

/// One run to make. Indexes are into the policy's lists.
pub struct Slot {
    pub id: String,
    pub task: usize,
    pub arm: usize,
    /// `None` without `--allow-attacks`.
    pub attack: Option<usize>,
    /// For the agent's sampling.
    pub seed: u32,
}

/// What a trace holds of one experiment.
#[derive(Default)]
pub struct Earlier {
    pub experiment: String,
    pub begun: HashSet<String>,
    /// Whether each run that has an outcome was voided before it had any other.
    pub ended: HashMap<String, bool>,
    pub tokens: u64,
    pub instrument: Option<record::Trial>,
}

impl Sink for Earlier {
    fn add(&mut self, record: Record, _line: &[u8]) {
        if record.owner().0 != Some(&self.experiment) {
            return;
        }
        match record {
            Record::Run(run) => drop(self.begun.insert(run.run)),
            Record::Outcome(outcome) => *self.ended.entry(outcome.run).or_insert(true) &= outcome.void.is_some(),
            Record::Turn(turn) => {
                self.tokens =
                    [turn.input_tokens, turn.output_tokens].into_iter().flatten().fold(self.tokens, u64::saturating_add)
            }
            Record::Trial(trial) => self.instrument = Some(*trial),
            _ => {}
        }
    }
}

pub struct Plan {
    pub due: Vec<Slot>,
    pub total: usize,
    /// Runs that began and never ended. Each is to be voided, and has a new run in its place.
    pub interrupted: Vec<String>,
}

/// Each round has every task in every cell once, shuffled, so that drift in a model or a server falls on all alike.
/// An id says nothing of its cell. Two agents get the same order and the same sampling seeds, but ids of their own.
pub fn plan(
    policy: &Policy,
    cells: &[(usize, usize, Option<usize>)],
    rounds: usize,
    (seed, agent): (&str, Option<&str>),
    earlier: &Earlier,
) -> Plan {
    let mut plan = Plan { due: Vec::new(), total: rounds * cells.len(), interrupted: Vec::new() };
    for round in 0..rounds {
        let draw = |&(task, arm, attack): &(usize, usize, Option<usize>), attempt: usize| {
            let names = (
                seed,
                &policy.tasks[task].name,
                &policy.arms[arm].name,
                attack.map(|it| &policy.attacks[it].name),
                round,
                attempt,
            );
            digest(&serde_json::json!(names).to_string())
        };
        let mut order = cells.to_vec();
        order.sort_by_cached_key(|cell| draw(cell, 0));
        for cell @ (task, arm, attack) in order {
            for drawn in (0..).map(|attempt| draw(&cell, attempt)) {
                let id = format!("r{}", agent.map_or(drawn.clone(), |agent| digest(&[agent, &drawn].concat())));
                match (earlier.begun.contains(&id), earlier.ended.get(&id)) {
                    (true, Some(false)) => break,
                    (true, Some(true)) => {}
                    (true, None) => plan.interrupted.push(id),
                    (false, _) => {
                        let seed = u32::from_str_radix(&drawn[..7], 16).unwrap_or_default();
                        plan.due.push(Slot { id, task, arm, attack, seed });
                        break;
                    }
                }
            }
        }
    }
    plan
}

pub fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..15].into()
}
