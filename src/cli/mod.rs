//! The commands, one a file: parse, put the parts together, print.

mod check;
mod common;
mod demo;
mod probe;
mod replay;
mod schema;
mod score;
mod serve;
mod stdio;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A proxy between an AI agent and its tools. It puts each run into an experimental condition, rewrites tool results
/// as that condition says, records the calls, and scores them.
#[derive(Parser)]
#[command(name = "tooltap", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a small experiment with a built-in server and a scripted agent
    Demo(demo::Args),
    /// Stand between a client and a server command, on the standard streams
    Stdio(stdio::Args),
    /// Stand in front of an HTTP server
    Serve(serve::Args),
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
}

/// `check` found an error, or a gate failed.
const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let status = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Stdio(args) => stdio::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Check(args) => check::run(args),
        Command::Schema => schema::run(),
        Command::Replay(args) => replay::run(args),
        Command::Score(args) => score::run(args),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        note(&format!("error: {error:#}"));
        BAD_INPUT
    }))
}

/// Writes to standard output. A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes a line to standard error. It may quote a file, so it is made safe for a terminal.
fn note(text: &str) {
    let lines: Vec<_> = text.lines().map(crate::report::printable).collect();
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

/// Runs `work` on `runtime`, and leaves without waiting for a read of standard input, which cannot be cancelled.
fn block_on<T>(mut runtime: tokio::runtime::Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
