//! One metric over some cells, and the intervals of it. One of them, by the rule here, is the one to decide by.

use serde::Serialize;

use super::metrics::METRICS;
use super::{Plan, Row};
use crate::stats::{self, ALPHA, Clustering, Interval, Sample, Sum};

/// With fewer tasks than this, an experiment speaks of those tasks, and they are not a sample of others.
const TASKS_AS_A_SAMPLE: usize = 10;

#[derive(Clone, Copy, Serialize)]
pub struct Clustered {
    pub by: &'static str,
    pub clusters: usize,
    #[serde(flatten)]
    pub interval: Interval,
}

/// The interval that drives the headline and the gates.
#[derive(Clone, Copy, Serialize)]
pub struct Decision {
    #[serde(flatten)]
    pub interval: Interval,
    pub always_valid: bool,
    pub clustered_by: Option<&'static str>,
    /// How many comparisons share the 5%.
    pub comparisons: usize,
}

pub struct Estimate {
    pub sum: Sum,
    clustering: Option<(&'static str, Clustering)>,
    planned: f64,
    ended: bool,
}

impl Estimate {
    /// `cells` are each cell's sign and runs.
    pub(super) fn new(plan: &Plan, metric: usize, cells: &[(f64, &[&Row])]) -> Self {
        // Rows lie far apart in memory, so each is read once.
        let known =
            |rows: &[&Row]| Vec::from_iter(rows.iter().filter_map(|row| Some((row.clusters, row.get(metric)?))));
        let known: Vec<_> = cells.iter().map(|(_, rows)| known(rows)).collect();
        let samples =
            known.iter().map(|runs| Sample::of(runs.iter().map(|(_, value)| *value), METRICS[metric].is_rate()));
        let sum = Sum(cells.iter().map(|(sign, _)| *sign).zip(samples).collect());
        let by = |key: usize| {
            known.iter().flatten().find_map(|(clusters, _)| clusters[key])?;
            Clustering::of(&sum, known.iter().map(|runs| runs.iter().map(|(clusters, value)| (clusters[key], *value))))
        };
        let clustering = ["key", "task"]
            .into_iter()
            .enumerate()
            .filter(|_| sum.is_known())
            .find_map(|(key, name)| Some((name, by(key)?)));
        Self { planned: (plan.policy.analysis.runs * cells.len()) as f64, ended: plan.ended, sum, clustering }
    }

    pub fn fixed(&self) -> Interval {
        self.sum.interval(stats::fixed(ALPHA), 1.0)
    }

    pub fn clustered(&self) -> Option<Clustered> {
        self.clustering.map(|(by, it)| Clustered {
            by,
            clusters: it.clusters,
            interval: it.interval(&self.sum, stats::fixed(ALPHA)),
        })
    }

    pub fn sequential(&self) -> Interval {
        self.sum.interval(self.sequential_z(ALPHA), 1.0)
    }

    fn sequential_z(&self, alpha: f64) -> f64 {
        stats::sequential(alpha, self.sum.0.iter().map(|(_, sample)| sample.n).sum::<f64>().max(1.0), self.planned)
    }

    pub fn decision(&self, comparisons: usize) -> Decision {
        self.decision_for(&self.sum, comparisons)
    }

    /// The same rule, for a sum of the same cells with other counts.
    pub fn decision_for(&self, sum: &Sum, comparisons: usize) -> Decision {
        let alpha = ALPHA / comparisons.max(1) as f64;
        let z = if self.ended { stats::fixed(alpha) } else { self.sequential_z(alpha) };
        let clustering = self.clustering.filter(|(by, it)| *by == "key" || it.clusters >= TASKS_AS_A_SAMPLE);
        let interval = clustering.map_or_else(|| sum.interval(z, 1.0), |(_, it)| it.interval(sum, z));
        Decision { interval, always_valid: !self.ended, clustered_by: clustering.map(|(by, _)| by), comparisons }
    }
}
