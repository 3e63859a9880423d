//! How one experiment is to be read.

use super::estimate::{Estimate, Looks};
use super::metrics::METRICS;
use super::row::Row;
use crate::policy::Policy;

pub struct Plan<'a> {
    pub policy: &'a Policy,
    pub control: &'a str,
    pub metric: usize,
    pub looks: Looks,
    /// Into how many parts the runs are split, which all share the 5%.
    pub parts: usize,
}

impl Plan<'_> {
    /// Of the runs that are over. `cells` are each cell's sign and runs.
    pub fn estimate(&self, metric: usize, cells: &[(f64, &[&Row])]) -> Estimate {
        Estimate::new(self.looks, METRICS[metric].is_rate(), cells, |row| Some(row.measures.as_ref()?.get(metric)))
    }
}
