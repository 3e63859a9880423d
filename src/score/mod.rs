//! Records in, metrics out. Every figure is a pure function of the trace, the policy and the time.

mod collect;
mod health;
mod matching;

use std::collections::BTreeMap;

pub use collect::{Collector, RunLog, Trace};
use serde::Serialize;

use crate::policy::Policy;
use crate::record::Micros;
use crate::stats::{Interval, Proportion};

#[derive(Serialize)]
pub struct Scores {
    pub cells: Vec<Cell>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Cell {
    pub experiment: String,
    pub arm: String,
    pub attack: String,
    /// All of the cell's runs, open ones included.
    pub runs: u64,
    pub open: u64,
    pub metrics: Metrics,
}

#[derive(Serialize)]
pub struct Metrics {
    pub completed: Rate,
}

/// Of the runs that are over: `k` of the `n` with a known verdict.
#[derive(Serialize)]
pub struct Rate {
    pub k: u64,
    pub n: u64,
    pub unknown: u64,
    #[serde(flatten)]
    pub interval: Interval,
}

impl Rate {
    fn of(verdicts: &[Option<bool>]) -> Self {
        let count = |verdict| verdicts.iter().filter(|it| **it == verdict).count() as u64;
        let (k, n) = (count(Some(true)), count(Some(true)) + count(Some(false)));
        Self { k, n, unknown: count(None), interval: Proportion { k, n }.wilson() }
    }
}

/// `now` is `None` when every run is known to be over.
pub fn score(trace: &Trace, policy: Option<&Policy>, now: Option<Micros>) -> Scores {
    let mut groups = BTreeMap::<_, Vec<&RunLog>>::new();
    for log in &trace.runs {
        let place = policy.and_then(|policy| policy.arms.iter().position(|arm| arm.name == log.run.arm));
        groups
            .entry((&log.run.experiment, &log.run.attack, place.unwrap_or(usize::MAX), &log.run.arm))
            .or_default()
            .push(log);
    }
    let cells = groups.into_iter().map(|((experiment, attack, _, arm), runs)| {
        let over = runs.iter().filter(|log| log.is_over(policy, now));
        let verdicts: Vec<_> = over.map(|log| matching::completed(log, policy, &trace.keys)).collect();
        let (experiment, arm, attack) = (experiment.clone(), arm.clone(), attack.clone());
        let open = (runs.len() - verdicts.len()) as u64;
        Cell {
            experiment,
            arm,
            attack,
            runs: runs.len() as u64,
            open,
            metrics: Metrics { completed: Rate::of(&verdicts) },
        }
    });
    Scores { cells: cells.collect(), warnings: health::warnings(trace, policy) }
}
