//! A run, measured.

use super::log::RunLog;
use super::metrics::Measures;
use crate::stats::weights::Groups;

pub struct Row<'a> {
    pub log: &'a RunLog,
    /// As named, or as matched by the first call.
    pub task: Option<&'a str>,
    /// `None` while the run is open.
    pub measures: Option<Measures>,
    /// It reached a point at which cells differ.
    pub triggered: bool,
    pub groups: Groups,
}

impl Row<'_> {
    pub fn get(&self, metric: usize) -> Option<f64> {
        self.measures.as_ref()?.get(metric)
    }
}
