//! Which part of a trace a reader is after.

use crate::base::clock::time;
use crate::record::Micros;

/// Whole runs, by their experiment and by when they began.
#[derive(Default)]
pub struct Selection {
    pub experiment: Option<String>,
    pub since: Option<Micros>,
    pub until: Option<Micros>,
}

/// A database sends little more than this. Files are read whole.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    Selected(&'a Selection),
    Runs(&'a [&'a str]),
}

impl Selection {
    pub fn is_all(&self) -> bool {
        self.experiment.is_none() && self.since.is_none() && self.until.is_none()
    }

    /// A run with no time is in no range.
    pub fn takes(&self, experiment: &str, began: Option<Micros>) -> bool {
        self.experiment.as_ref().is_none_or(|name| name == experiment)
            && self.since.is_none_or(|since| began.is_some_and(|began| began >= since))
            && self.until.is_none_or(|until| began.is_some_and(|began| began < until))
    }
}

/// Goes after "no run".
impl std::fmt::Display for Selection {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time = |at| humantime::format_rfc3339_seconds(time(at));
        let parts = [
            self.experiment.as_ref().map(|name| format!("of the experiment `{name}`")),
            self.since.or(self.until).map(|_| "that began".into()),
            self.since.map(|at| format!("since {}", time(at))),
            self.since.and(self.until).map(|_| "and".into()),
            self.until.map(|at| format!("before {}", time(at))),
        ];
        out.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
