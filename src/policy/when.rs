//! When guidance fires, or a rule applies.

use super::matcher::{CallTest, Matcher};
use super::pick::Pick;

/// Conditions, all of which must hold. With none, it always holds.
#[derive(Debug, Default)]
pub struct When {
    /// Whether the result must be a tool error, or must not be one.
    pub error: Option<bool>,
    /// Each must be found in the result.
    pub picks: Vec<Pick>,
    pub empty: Option<bool>,
    pub rows_over: Option<usize>,
    pub failures: Option<usize>,
    pub after: Option<Matcher>,
    pub unless: Option<Matcher>,
    /// How often it may hold in one run.
    pub times: Option<usize>,
}

impl When {
    /// Whether it depends on the run's earlier calls, and not only on the result.
    pub fn needs_history(&self) -> bool {
        self.failures.is_some() || self.times.is_some() || self.tests().next().is_some()
    }

    pub fn tests(&self) -> impl Iterator<Item = &Matcher> {
        self.after.iter().chain(&self.unless)
    }

    pub fn call_tests(&self) -> impl Iterator<Item = &CallTest> {
        self.tests().flat_map(Matcher::call_tests)
    }
}
