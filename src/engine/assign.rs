//! Which cell a run is in.

use super::{Engine, Name};
use crate::policy::{HOLDOUT, NO_ATTACK};
use crate::record::{self, Assigned, Micros};

/// Factors that the command line fixes.
#[derive(Clone, Copy, Default)]
pub struct Pins {
    pub arm: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Arm {
        arm: usize,
    },
    /// Outside the experiment's share: recorded, and not touched.
    Holdout,
}

#[derive(Debug)]
pub struct Run {
    pub id: String,
    pub cell: Cell,
    pub named_by: String,
    /// A digest of the key that decided the cell, when that is not the id.
    pub unit: Option<String>,
}

impl Engine {
    pub fn assign(&self, name: &Name, now: Micros) -> Run {
        let policy = &self.policy;
        let key = name.unit.as_ref().unwrap_or(&name.key);
        let cell = match self.pins.arm {
            Some(arm) => Cell::Arm { arm },
            None if self.draw(&["share", key]) > policy.share => Cell::Holdout,
            None => Cell::Arm { arm: self.choose("arm", key, policy.arms.iter().map(|arm| (&*arm.name, arm.weight))) },
        };
        // Runs that one key names in turn share its cell, since the agent may still hold the earlier results.
        let id = if policy.runs.split_on_idle { format!("{}@{}", name.key, now / 1000) } else { name.key.clone() };
        let unit = (*key != id).then(|| self.redactor.digest(key));
        Run { id, cell, named_by: name.source.clone(), unit }
    }

    /// Weighted rendezvous hashing: each choice draws for itself, so that changing one weight moves runs only to or
    /// from that choice, and the order in the file does not matter.
    fn choose<'a>(&self, factor: &str, key: &str, choices: impl Iterator<Item = (&'a str, f64)>) -> usize {
        let waits = choices.map(|(name, weight)| -self.draw(&[factor, name, key]).ln() / weight.abs()).enumerate();
        waits.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
    }

    /// A number strictly between 0 and 1 that depends on the salt and `parts` alone.
    fn draw(&self, parts: &[&str]) -> f64 {
        let mut hasher = blake3::Hasher::new();
        for part in [self.policy.salt.as_str()].iter().chain(parts) {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        let mut bytes = [0; 8];
        hasher.finalize_xof().fill(&mut bytes);
        ((u64::from_le_bytes(bytes) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    pub fn run_record(&self, run: &Run, task: Option<String>, client: Option<String>, now: Micros) -> record::Run {
        record::Run {
            run: run.id.clone(),
            experiment: self.policy.name.clone(),
            arm: self.arm(Some(run)).map_or(HOLDOUT, |arm| &arm.name).into(),
            attack: NO_ATTACK.into(),
            task,
            policy: Some(self.policy.hash.clone()).filter(|hash| !hash.is_empty()),
            named_by: Some(run.named_by.clone()),
            assigned: Some(if self.pins.arm.is_some() { Assigned::Pinned } else { Assigned::Hash }),
            unit: run.unit.clone(),
            client,
            idle_s: Some(self.policy.runs.idle.as_secs_f64()),
            at_us: Some(now),
        }
    }
}
