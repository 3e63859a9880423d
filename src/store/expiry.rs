//! What expired records leave behind: a mark for each of their runs, so that the rest of a run is not scored as the whole.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use crate::base::clock::now;
use crate::record::fault::EXPIRED;
use crate::record::{Fault, FaultKind, Record};

/// How often to look for records that are older than `keep`.
pub fn period(keep: Duration) -> Duration {
    (keep / 20).clamp(Duration::from_millis(50), Duration::from_secs(3600))
}

#[derive(Default)]
pub struct Marks {
    /// Runs, each with its experiment.
    runs: BTreeSet<(String, Option<String>)>,
}

impl Marks {
    /// Notes the run of a line that is about to go. A mark leaves none, or a run's id would be kept for ever.
    pub fn note(&mut self, line: &[u8]) {
        #[derive(Deserialize)]
        struct Owner<'a> {
            run: String,
            experiment: Option<String>,
            #[serde(borrow)]
            fault: Option<Cow<'a, str>>,
        }
        if let Ok(owner) = serde_json::from_slice::<Owner>(line)
            && owner.fault.as_deref() != Some(EXPIRED)
        {
            self.runs.insert((owner.run, owner.experiment));
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let at_us = Some(now());
        self.runs.iter().cloned().map(move |(run, experiment)| {
            Record::Fault(Fault { run: Some(run), experiment, at_us, ..Fault::new(FaultKind::Expired, EXPIRED) })
        })
    }
}
