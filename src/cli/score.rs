//! `tooltap score`

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::common::load_policy;
use super::{note, print};
use crate::report::{printable, table};
use crate::score::{self, Collector, Trace};
use crate::store::{key, now, read};

#[derive(clap::Args)]
pub struct Args {
    /// The policy whose tasks say when a run is complete
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Take every run as over, however recent its last call
    #[arg(long = "final")]
    all_over: bool,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// .jsonl or .jsonl.gz files, or folders to search for them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn collect(traces: &[PathBuf], mut collector: Collector) -> Result<Trace> {
    collector.begin_file(key::from_environment());
    read::files(traces)?.iter().try_for_each(|file| read::read(file, |file| file, &mut collector))?;
    collector.finish().map_err(|error| anyhow!(error))
}

pub fn run(args: Args) -> Result<u8> {
    let policy = args.policy.as_deref().map(load_policy).transpose()?;
    let scores =
        score::score(&collect(&args.traces, Collector::default())?, policy.as_ref(), (!args.all_over).then(now));
    print(&match args.format {
        Format::Table => table::render(&scores),
        Format::Json => serde_json::to_string_pretty(&scores)? + "\n",
    })?;
    scores.warnings.iter().for_each(|warning| note(&format!("warning: {}", printable(warning))));
    Ok(0)
}
