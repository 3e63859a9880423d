//! The user's commands: the agent, the server, set-up, tear-down and checks. No shell reads them, so a prompt stays text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::transport::source::ServerCommand;
use crate::transport::stdio::child::Server;

/// Of a command's output, this much of the end is kept.
const MOST_OUTPUT: u64 = 64 << 10;

/// What a run's commands are told: each value as a `{placeholder}` and as a `TOOLTAP_` variable.
#[derive(Default)]
pub struct Setting {
    pub values: Vec<(&'static str, String)>,
    pub env: Vec<(&'static str, String)>,
}

pub struct Ended {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    pub output: String,
    pub errors: String,
}

impl Setting {
    /// Other braces stay as they are, and so does anything within a value.
    fn fill(&self, word: &str) -> String {
        let mut parts = word.split('{');
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |filled, part| {
            let known = part
                .split_once('}')
                .and_then(|(name, rest)| Some([&self.values.iter().find(|it| it.0 == name)?.1, rest].concat()));
            filled + &known.unwrap_or_else(|| format!("{{{part}"))
        })
    }

    pub fn start_server(&self, server: &ServerCommand, errors: Stdio) -> Result<Server> {
        self.start(server.command(|word| self.fill(word)), [Stdio::piped(), Stdio::piped(), errors])
    }

    fn start(&self, mut command: Command, [input, output, errors]: [Stdio; 3]) -> Result<Server> {
        command.stdin(input).stdout(output).stderr(errors);
        command.envs(self.values.iter().map(|(name, value)| (format!("TOOLTAP_{}", name.to_uppercase()), value)));
        let started = Server::start(command.envs(self.env.iter().cloned()));
        started.with_context(|| format!("cannot start `{}`", command.as_std().get_program().display()))
    }

    /// Its streams are files, so a child that it leaves behind cannot hold one open against us. With `alone`, or when
    /// its time is up, its children end with it.
    pub async fn run(&self, words: &[String], input: &str, timeout: Duration, alone: bool) -> Result<Ended> {
        let (mut given, output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        given.write_all(input.as_bytes())?;
        given.rewind()?;
        let (program, arguments) = words.split_first().context("a command is empty")?;
        let mut command = Command::new(self.fill(program));
        command.args(arguments.iter().map(|word| self.fill(word)));
        let mut process =
            self.start(command, [given.into(), output.try_clone()?.into(), errors.try_clone()?.into()])?;
        let status = tokio::time::timeout(timeout, process.child.wait()).await.ok().transpose()?;
        if alone || status.is_none() {
            process.end(Duration::ZERO).await;
        }
        process.release();
        Ok(Ended { status, output: tail(output)?, errors: tail(errors)? })
    }
}

pub fn tail(mut file: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_OUTPUT)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// How it ended, and the last thing that it complained of.
    pub fn describe(&self) -> String {
        let how = self.status.map_or("timed out".into(), |status| format!("ended with {status}"));
        self.errors.lines().next_back().map_or(how.clone(), |line| format!("{how}: {line}"))
    }
}
