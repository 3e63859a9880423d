//! Rules as they are compiled.

use std::time::Duration;

use regex::Regex;

use super::file::{ErrorKind, Render};
use super::pick::{Glob, Pick};
use super::template::Template;
use super::when::When;
use crate::wire::path::Path;

/// A frame of a stack trace in Python; in JavaScript, Java and .NET; in Rust; in Go; in Ruby.
pub const STACK_FRAMES: &str = r#"^\s+File ".+", line \d+|^\s+at .*(\)|:\d+|:line \d+)$|^\s+\.\.\. \d+ more$|^\s+\d+: \S*::\S+|^\t\S+\.go:\d+|^\s+from \S+:\d+:in "#;

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub tool: Glob,
    pub when: When,
    pub actions: Vec<Action>,
}

impl Rule {
    /// Its name in a trace.
    pub fn label(&self) -> String {
        format!("rules.{}", self.name)
    }

    /// The name in a trace of its description of one parameter.
    pub fn parameter_label(&self, parameter: &str) -> String {
        format!("rules.{}.parameters.{parameter}", self.name)
    }
}

/// What a placeholder of `replace` stands for.
#[derive(Debug)]
pub enum Word {
    Original,
    Value(usize),
}

/// New descriptions. The placeholder in each is the one that it replaces.
#[derive(Debug)]
pub struct Describe {
    pub text: Option<Template<()>>,
    pub parameters: Vec<(String, Template<()>)>,
}

#[derive(Debug)]
pub enum Action {
    Describe(Describe),
    Hide,
    Strip(Pick),
    Replace(Pick, Template<Word>),
    /// Changes the server's `instructions`: all of them, or what `pattern` matches. Without `with`, it strips that.
    Instructions {
        pattern: Option<Regex>,
        with: Option<Template<()>>,
    },
    /// Where the server's own guidance stands.
    ServerGuidance(Pick),
    Images,
    Keep(Vec<Path>),
    Drop(Vec<Path>),
    DropLines {
        pattern: Regex,
        frames: bool,
    },
    Empty {
        pattern: Option<Regex>,
        hint: Option<String>,
    },
    Dedupe,
    Render(Render),
    Summary(Template),
    Errors {
        classes: Vec<ErrorClass>,
        keep: Option<usize>,
    },
    Cap(Cap),
    UiCopy,
}

impl Action {
    pub fn is_for_list(&self) -> bool {
        matches!(self, Self::Describe(_) | Self::Hide)
    }

    pub fn is_for_results(&self) -> bool {
        !self.is_for_list() && !matches!(self, Self::Instructions { .. })
    }

    /// Whether something is gone that no handle brings back.
    pub fn loses_data(&self) -> bool {
        matches!(
            self,
            Self::Strip(_)
                | Self::Replace(..)
                | Self::Keep(_)
                | Self::Drop(_)
                | Self::DropLines { .. }
                | Self::Summary(_)
                | Self::Errors { keep: Some(_), .. }
        )
    }

    /// Whether the result still reads as the whole, in another form.
    pub fn reshapes(&self) -> bool {
        matches!(
            self,
            Self::Images
                | Self::Keep(_)
                | Self::Drop(_)
                | Self::DropLines { .. }
                | Self::Dedupe
                | Self::Render(_)
                | Self::Summary(_)
        )
    }

    /// Whether a result that cannot get it is to be held back.
    pub fn protects(&self) -> bool {
        matches!(self, Self::ServerGuidance(_) | Self::Cap(_))
    }
}

#[derive(Debug)]
pub struct Cap {
    pub bytes: Option<usize>,
    pub rows: Option<usize>,
    pub hint: Option<String>,
}

#[derive(Debug)]
pub struct ErrorClass {
    /// `None` takes every error.
    pub pattern: Option<Regex>,
    pub kind: ErrorKind,
    pub after: Option<Duration>,
    pub argument: Option<String>,
    pub next: Option<String>,
}

/// How what a cap cuts is kept.
#[derive(Debug)]
pub struct Remainders {
    pub keep: Duration,
    pub bytes: usize,
    pub ask: Option<Ask>,
}

impl Default for Remainders {
    fn default() -> Self {
        Self { keep: Duration::from_secs(60 * 60), bytes: 256 << 20, ask: None }
    }
}

#[derive(Debug)]
pub struct Ask {
    pub url: String,
    pub model: String,
    pub key_env: Option<String>,
    /// The most bytes of text in one request.
    pub context: usize,
}

impl Ask {
    pub const DEFAULT_CONTEXT: usize = 32_000;
}
