//! The commands, one a file: parse, put the parts together, print.

mod admin;
mod agent;
mod analysis;
mod check;
mod common;
mod demo;
mod limits;
mod log;
mod outcome;
mod probe;
mod replay;
mod report;
mod schema;
mod score;
mod serve;
mod show;
mod state;
mod stdio;
mod trace;
mod trial;

use std::io::{BufWriter, ErrorKind, Stdout, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use log::note;

/// A proxy between an AI agent and its tools. It puts each run into an experimental condition, rewrites tool results
/// as that condition says, records the calls, and scores them.
#[derive(Parser)]
#[command(name = "tooltap", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to write to standard error
    #[arg(long, global = true, value_name = "FORMAT", value_enum, default_value_t, display_order = 99)]
    log_format: log::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run a small experiment with a built-in server and a scripted agent
    Demo(demo::Args),
    /// Stand between a client and a server command, on the standard streams
    Stdio(Box<stdio::Args>),
    /// Stand in front of an HTTP server
    Serve(Box<serve::Args>),
    /// Run an agent in every cell of an experiment, and score it
    Trial(Box<trial::Args>),
    #[command(hide = true)]
    Agent(agent::Options),
    /// Be a server that finds out which parts of a result your host shows its model
    Probe(probe::Args),
    /// Report every mistake in policies, and run their examples
    Check(check::Args),
    /// Print the JSON Schema of policies, for editors
    Schema,
    /// Put recorded results through a policy, offline, and show what changes in each cell
    Replay(replay::Args),
    /// Score traces
    Score(score::Args),
    /// Write the scores as one HTML file
    Report(report::Args),
    /// Print one run's calls, and what each treatment changed
    Show(show::Args),
    /// Add what you know of how runs ended to a trace
    Outcome(outcome::Args),
}

/// `check` found an error, or a gate failed.
const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::start(cli.log_format);
    let status = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Stdio(args) => stdio::run(*args),
        Command::Serve(args) => serve::run(*args),
        Command::Trial(args) => trial::run(*args),
        Command::Agent(options) => agent::run(options),
        Command::Probe(args) => probe::run(args),
        Command::Check(args) => check::run(args),
        Command::Schema => schema::run(),
        Command::Replay(args) => replay::run(args),
        Command::Score(args) => score::run(args),
        Command::Report(args) => report::run(args),
        Command::Show(args) => show::run(args),
        Command::Outcome(args) => outcome::run(args),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        note(&format!("error: {error:#}"));
        BAD_INPUT
    }))
}

/// Writes to standard output. A reader that stops early, such as `head`, is no error.
fn print_with(write: impl FnOnce(&mut BufWriter<Stdout>) -> std::io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print(text: &str) -> Result<()> {
    print_with(|out| out.write_all(text.as_bytes()))
}

/// Runs `work` on `runtime`, and leaves without waiting for a read of standard input, which cannot be cancelled.
fn block_on<T>(mut runtime: tokio::runtime::Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
