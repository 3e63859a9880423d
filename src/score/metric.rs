//! What a metric is. Each has a file in `metrics/`.

use super::subject::Subject;

/// A run's value, or `None` where it is unknown.
#[derive(Clone, Copy)]
pub enum Measure {
    /// A rate that is better when it is high.
    Success(fn(&Subject) -> Option<bool>),
    /// A rate that is better when it is low.
    Harm(fn(&Subject) -> Option<bool>),
    /// A mean that is better when it is low.
    Cost(fn(&Subject) -> Option<f64>),
    /// A rate that says how a treatment acted, and is never a benefit.
    Mechanism(fn(&Subject) -> Option<bool>),
}

/// What a trace must hold for a metric to be known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// Every call of a real agent.
    AllCalls,
    /// A real agent. Where calls are missing, a verdict that was reported still counts.
    Verdict,
    /// Every result, which may be one that was replayed.
    AllResults,
}

pub struct Metric {
    pub name: &'static str,
    pub measure: Measure,
    pub needs: Needs,
}

impl Metric {
    pub fn is_rate(&self) -> bool {
        !matches!(self.measure, Measure::Cost(_))
    }

    pub fn is_mechanism(&self) -> bool {
        matches!(self.measure, Measure::Mechanism(_))
    }

    pub fn more_is_better(&self) -> bool {
        matches!(self.measure, Measure::Success(_) | Measure::Mechanism(_))
    }

    pub fn of(&self, run: &Subject) -> Option<f64> {
        let is_known = match self.needs {
            needs if run.log.head.setting.replayed => needs == Needs::AllResults,
            Needs::Verdict => true,
            Needs::AllCalls | Needs::AllResults => !run.is_incomplete(),
        };
        match self.measure {
            _ if !is_known => None,
            Measure::Success(rate) | Measure::Harm(rate) | Measure::Mechanism(rate) => rate(run).map(f64::from),
            Measure::Cost(mean) => mean(run),
        }
    }
}
