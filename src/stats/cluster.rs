//! Runs of one task, or of one user, are alike, so they say less than as many independent runs would.

use indexmap::IndexMap;

use super::{Interval, Sum, student};

#[derive(Clone, Copy, Debug)]
pub struct Clustering {
    pub clusters: usize,
    /// The clustered variance over the independent one. It is never taken as under 1.
    inflation: f64,
}

impl Clustering {
    /// `runs` holds, for each sample of `sum`, each run's cluster and value; a run with none is a cluster of its own.
    /// `None` unless there are two clusters, and one repeats.
    pub fn of(sum: &Sum, runs: impl Iterator<Item = impl Iterator<Item = (Option<u32>, f64)>>) -> Option<Self> {
        let (mut shared, mut residuals) = (IndexMap::<u32, f64, foldhash::fast::RandomState>::default(), Vec::new());
        for ((sign, sample), runs) in sum.0.iter().zip(runs) {
            let (mean, weight) = (sample.mean(), sign / sample.n);
            runs.for_each(|(cluster, value)| match cluster {
                Some(cluster) => *shared.entry(cluster).or_default() += weight * (value - mean),
                None => residuals.push(weight * (value - mean)),
            });
        }
        residuals.extend(shared.into_values());
        let (clusters, n) = (residuals.len() as f64, sum.0.iter().map(|(_, sample)| sample.n).sum::<f64>());
        let variance = clusters / (clusters - 1.0) * residuals.iter().map(|residual| residual.powi(2)).sum::<f64>();
        // Where every run agrees, nothing shows how alike a cluster's runs are, so each cluster counts as one.
        let inflation =
            if sum.variance() > 0.0 { variance / sum.variance() } else { n / clusters / sum.0.len() as f64 };
        (clusters >= 2.0 && n > clusters).then_some(Self { clusters: residuals.len(), inflation: inflation.max(1.0) })
    }

    pub fn interval(self, sum: &Sum, z: f64) -> Interval {
        sum.interval(z, self.inflation * (student(z, self.clusters as f64 - 1.0) / z).powi(2))
    }
}
