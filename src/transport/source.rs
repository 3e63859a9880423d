//! Where a server is, as an operator has described it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::http::Upstream;
use super::stdio::child::server_command;

pub enum Source {
    Url(Box<Upstream>),
    Command(ServerCommand),
}

#[derive(Clone, Default)]
pub struct ServerCommand {
    /// The program, and its arguments.
    pub words: Vec<String>,
    pub env: Vec<(String, String)>,
    pub folder: Option<PathBuf>,
}

impl ServerCommand {
    pub fn of(words: &[String]) -> Self {
        Self { words: words.into(), ..Self::default() }
    }

    /// Fails if there is no such program. One whose place depends on a placeholder or on its own setting is not looked for.
    pub fn find_program(&self) -> Result<()> {
        let is_plain = self.folder.is_none() && self.env.iter().all(|(name, _)| name != "PATH");
        let Some(program) = self.words.first().filter(|it| is_plain && !it.contains('{')) else { return Ok(()) };
        which::which(program).map(drop).with_context(|| format!("cannot start `{program}`"))
    }

    /// `fill` is applied to each word, each variable's value and the folder.
    pub fn command(&self, fill: impl Fn(&str) -> String) -> Command {
        let mut words = self.words.iter().map(|word| fill(word));
        let mut command = server_command(words.next().unwrap_or_default());
        command.args(words).envs(self.env.iter().map(|(name, value)| (name, fill(value))));
        self.folder.iter().for_each(|folder| _ = command.current_dir(fill(&folder.to_string_lossy())));
        command
    }
}
