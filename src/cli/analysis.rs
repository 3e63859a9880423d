//! What the commands that read traces share.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};

use super::common::load_policy;
use super::note;
use crate::policy::Policy;
use crate::record::Sink;
use crate::report::printable;
use crate::score::log::Trace;
use crate::score::{self, CallLine, Collector, Options, Row, Scores, Split};
use crate::store::read::Shortcut;
use crate::store::{key, now, read};

/// Less input than this is read before a bar could be.
const LONG_INPUT: u64 = 32 << 20;

#[derive(Default, clap::Args)]
pub struct Analysis {
    /// The policy whose tasks and attacks say when a run is complete, and when it obeyed
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The experiment has ended: every run is over, and this is the one look at it
    #[arg(long = "final")]
    pub ended: bool,
    /// Compare the other arms with this one [default: the policy's control]
    #[arg(long, value_name = "ARM")]
    pub control: Option<String>,
    /// .jsonl or .jsonl.gz files, or folders to search for them
    #[arg(required = true, value_name = "TRACE")]
    pub traces: Vec<PathBuf>,
}

impl Analysis {
    /// Scores the traces, and warns of what `then` has been shown.
    pub fn with<T>(&self, split: Option<Split>, then: impl FnOnce(&[Row], &Scores) -> Result<T>) -> Result<T> {
        let policy = self.policy.as_deref().map(load_policy).transpose()?;
        // The process ends soon after, and freeing a million calls one by one would only delay that.
        let trace = std::mem::ManuallyDrop::new(collect(&self.traces, Collector::new(policy.as_ref()))?);
        self.score(&trace, policy.as_ref(), split, |rows, scores| {
            let outcome = then(rows, scores)?;
            scores.warnings.iter().for_each(|warning| note(&format!("warning: {}", printable(warning))));
            Ok(outcome)
        })
    }

    pub fn score<T>(
        &self,
        trace: &Trace,
        policy: Option<&Policy>,
        split: Option<Split>,
        then: impl FnOnce(&[Row], &Scores) -> Result<T>,
    ) -> Result<T> {
        let (blank, now) = (Policy::default(), (!self.ended).then(now));
        let options = Options { policy, now, control: self.control.as_deref(), split };
        let rows = score::measure(trace, &options, &blank);
        then(&rows, &score::score(trace, &rows, &options, &blank).map_err(|error| anyhow!(error))?)
    }
}

pub fn read_into(traces: &[PathBuf], sink: &mut impl Sink) -> Result<()> {
    read_quickly(traces, &Shortcut { skim: &|_| None, take: |_, (), _| true }, sink)
}

pub fn read_quickly<S: Sink, T: Send>(traces: &[PathBuf], shortcut: &Shortcut<S, T>, sink: &mut S) -> Result<()> {
    let files = read::files(traces)?;
    let size = files.iter().filter_map(|file| file.metadata().ok()).map(|about| about.len()).sum();
    let bar = if size < LONG_INPUT { ProgressBar::hidden() } else { ProgressBar::new(size) };
    bar.set_style(ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}")?);
    sink.begin_file(key::from_environment());
    let read = files.iter().try_for_each(|file| read::read(file, |file| bar.wrap_read(file), shortcut, sink));
    bar.finish_and_clear();
    read
}

pub fn collect(traces: &[PathBuf], mut collector: Collector) -> Result<Trace> {
    read_quickly(traces, &Shortcut { skim: &CallLine::read, take: Collector::add_call_line }, &mut collector)?;
    collector.finish().map_err(|error| anyhow!(error))
}
