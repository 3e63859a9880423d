//! `tooltap report`

use super::output::print;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::analysis::{Analysis, collect, sources, stories};
use crate::policy::Policy;
use crate::report::html;
use crate::score::{Collector, Scores};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    analysis: Analysis,
    /// The page to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

/// Scoring keeps too little to tell a run's story, so the traces are read again for the runs that are listed.
fn render(analysis: &Analysis, scores: &Scores) -> Result<String> {
    let cells = &scores.tables.cells;
    let listed: Vec<_> =
        cells.iter().flat_map(|cell| html::listed(cell, cells.len())).map(|row| &*row.log.id).collect();
    Ok(html::render(scores, &stories(&analysis.traces, &listed)?)?)
}

fn write(analysis: &Analysis, scores: &Scores, out: &Path) -> Result<()> {
    std::fs::write(out, render(analysis, scores)?).with_context(|| format!("cannot write {}", out.display()))
}

/// The report, for a process that goes on after it.
pub fn live(analysis: &Analysis, policy: Option<&Policy>) -> Result<String> {
    let trace = collect(&analysis.traces, &analysis.scope.selection()?, Collector::new(policy))?;
    analysis.score(&trace, policy, None, |_, scores| render(analysis, scores))
}

/// Ends a demo or a trial: the scores, and the report.
pub fn conclude(analysis: &Analysis, out: &Path) -> Result<()> {
    analysis.with(None, |_, scores| {
        print(&crate::report::table::render(scores))?;
        write(analysis, scores, out)
    })?;
    print(&format!("The report is in {}\n", out.display()))
}

pub fn run(args: Args) -> Result<u8> {
    let (files, out) = (sources(&args.analysis.traces)?.0, args.out.to_string_lossy().to_lowercase());
    if let Some(pipe) = files.iter().find(|file| file.metadata().is_ok_and(|about| !about.is_file())) {
        anyhow::bail!("a report reads its traces twice, and {} is not a file; save it as one", pipe.display());
    }
    let is_trace = out.ends_with(".jsonl")
        || out.ends_with(".jsonl.gz")
        || args.out.canonicalize().is_ok_and(|out| files.contains(&out));
    anyhow::ensure!(!is_trace, "--out names a trace, which the report would overwrite; name an .html file");
    args.analysis.with(None, |_, scores| write(&args.analysis, scores, &args.out)).map(|()| 0)
}
