//! `tooltap probe`

use super::output::print;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::log::note;
use crate::demo::probe;

#[derive(clap::Args)]
pub struct Args {
    /// Add the verdict to this file too. It always goes to the agent and to standard error
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    if std::io::stdin().is_terminal() {
        let steps = "Add this server to your MCP host, as the command `tooltap` with the argument `probe`. Then tell the agent:";
        return print(&format!("{steps}\n\n{}\n", probe::PROMPT)).map(|()| 0);
    }
    let open = |path: &PathBuf| {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let mut out = args.out.as_ref().map(open).transpose()?;
    probe::serve(|verdict| {
        note(verdict);
        if let Some(Err(error)) = out.as_mut().map(|out| out.write_all(verdict.as_bytes())) {
            note(&format!("error: cannot write the verdict: {error}"));
        }
    })?;
    Ok(0)
}
