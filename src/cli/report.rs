//! `tooltap report`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::analysis::{Analysis, read_into};
use crate::report::html;
use crate::report::story::Stories;
use crate::score::Scores;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    analysis: Analysis,
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
}

/// Scoring keeps too little to tell a run's story, so the traces are read again for the runs that are listed.
pub fn write(analysis: &Analysis, scores: &Scores, out: &Path) -> Result<()> {
    let cells = &scores.tables.cells;
    let mut stories =
        Stories::of(cells.iter().flat_map(|cell| html::listed(cell, cells.len())).map(|row| row.log.id.clone()));
    read_into(&analysis.traces, &mut stories)?;
    std::fs::write(out, html::render(scores, &stories)?).with_context(|| format!("cannot write {}", out.display()))
}

/// Ends a demo or a trial: the scores, and the report.
pub fn conclude(analysis: &Analysis, out: &Path) -> Result<()> {
    analysis.with(None, |_, scores| {
        super::print(&crate::report::table::render(scores))?;
        write(analysis, scores, out)
    })?;
    super::print(&format!("The report is in {}\n", out.display()))
}

pub fn run(args: Args) -> Result<u8> {
    let is_trace = args.out.to_string_lossy().contains(".jsonl") || args.analysis.traces.contains(&args.out);
    anyhow::ensure!(!is_trace, "--out names a trace, which the report would overwrite; name an .html file");
    args.analysis.with(None, |_, scores| write(&args.analysis, scores, &args.out)).map(|()| 0)
}
