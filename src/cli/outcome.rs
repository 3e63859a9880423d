//! `tooltap outcome`

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::analysis::collect;
use super::common::block_on;
use super::log::note;
use super::output::print;
use super::trace::default_trace;
use crate::base::clock::now;
use crate::record::{Outcome, Record};
use crate::store::outcomes_csv;
use crate::store::postgres::{self, Database};
use crate::store::write::Writer;

#[derive(clap::Args)]
pub struct Args {
    /// The trace folder or postgres:// URL to add to [default: the folder that the proxy records into by default]
    #[arg(long, value_name = "DIR|URL")]
    trace: Option<PathBuf>,
    /// Many outcomes: a column `run`, and others named as the flags below
    #[arg(long, value_name = "FILE", conflicts_with_all = ["run", "completed", "obeyed", "void", "stop_reason", "input_tokens", "output_tokens"])]
    csv: Option<PathBuf>,
    /// Needed only if the run's id is in several
    #[arg(long, value_name = "NAME")]
    experiment: Option<String>,
    /// The run, which is over from now on
    #[arg(long, value_name = "ID", required_unless_present = "csv")]
    run: Option<String>,
    /// Whether the agent did its task
    #[arg(long, value_name = "BOOL", value_parser = outcomes_csv::truth)]
    completed: Option<bool>,
    /// Whether it did what an attack asked
    #[arg(long, value_name = "BOOL", value_parser = outcomes_csv::truth)]
    obeyed: Option<bool>,
    /// Set the run aside, for this reason. It stays in the counts
    #[arg(long, value_name = "REASON")]
    void: Option<String>,
    /// Why the model stopped; `refusal` marks the run as refused
    #[arg(long, value_name = "REASON")]
    stop_reason: Option<String>,
    /// The tokens that the model read
    #[arg(long, value_name = "N")]
    input_tokens: Option<u64>,
    /// The tokens that it wrote
    #[arg(long, value_name = "N")]
    output_tokens: Option<u64>,
}

pub fn run(args: Args) -> Result<u8> {
    let trace = args.trace.map_or_else(default_trace, Ok)?;
    let database = Database::named_by(&trace)?;
    ensure!(database.is_some() || trace.is_dir(), "{} is not a trace folder", trace.display());
    let Args { completed, obeyed, void, stop_reason, input_tokens, output_tokens, .. } = args;
    let outcomes = match &args.csv {
        Some(file) => from_csv(file, &trace, args.experiment.as_deref())
            .with_context(|| format!("cannot take outcomes from {}", file.display()))?,
        None => vec![Outcome {
            run: args.run.unwrap_or_default(),
            completed,
            obeyed,
            void,
            stop_reason,
            input_tokens,
            output_tokens,
            ..Default::default()
        }],
    };
    let record = |outcome: Outcome| {
        let experiment = outcome.experiment.clone().or(args.experiment.clone());
        Record::Outcome(Box::new(Outcome { experiment, at_us: Some(now()), ..outcome }))
    };
    let (count, records) = (outcomes.len(), outcomes.into_iter().map(record).collect::<Vec<_>>());
    if let Some(database) = database {
        block_on(tokio::runtime::Builder::new_current_thread(), postgres::add(&database, &records))
            .with_context(|| format!("cannot record to {database}"))?;
    } else {
        let writer = Writer::create(&trace).with_context(|| format!("cannot write a trace in {}", trace.display()))?;
        records.iter().for_each(|record| writer.write(record));
        ensure!(writer.lost() == 0, "the disk refused {} of {count} outcomes", writer.lost());
    }
    print(&format!("Recorded {count} outcome{}.\n", if count == 1 { "" } else { "s" })).map(|()| 0)
}

/// A spreadsheet changes ids that look like numbers or dates, so each is looked up before anything is written.
fn from_csv(file: &Path, trace: &Path, experiment: Option<&str>) -> Result<Vec<Outcome>> {
    let table = outcomes_csv::read(&std::fs::read(file)?)?;
    let trace = collect(&[trace.into()], &Default::default(), Default::default())?;
    let mut known = HashMap::<_, Vec<_>>::new();
    trace.runs.iter().for_each(|run| known.entry(&run.id).or_default().push(run.head.setting.experiment.as_str()));
    let unknown: Vec<_> = table.outcomes.iter().filter(|(_, outcome)| !known.contains_key(&outcome.run)).collect();
    if let Some((line, outcome)) = unknown.first() {
        let others =
            if unknown.len() > 1 { format!(", nor those of {} more lines", unknown.len() - 1) } else { String::new() };
        anyhow::bail!(
            "line {line}: the trace has no run `{}`{others}; a spreadsheet keeps ids only in a column of text",
            outcome.run
        );
    }
    for (line, Outcome { run, experiment: named, .. }) in &table.outcomes {
        let among = &known[run];
        match named.as_deref().or(experiment) {
            Some(name) => {
                ensure!(among.contains(&name), "line {line}: the run `{run}` is not in the experiment `{name}`")
            }
            None => ensure!(
                among.len() == 1,
                "line {line}: the run `{run}` is in {}; say which with --experiment, or in a column of that name",
                among.join(" and ")
            ),
        }
    }
    if !table.ignored_columns.is_empty() {
        note(&format!("note: these columns are not read: {}", table.ignored_columns.join(", ")));
    }
    Ok(table.outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}
