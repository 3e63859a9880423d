//! A policy: one TOML file, checked and compiled into the types here.

mod compile;
mod file;
pub mod matcher;
mod parse;
mod problems;
pub mod route;
pub mod template;

use std::time::Duration;

pub use file::{Channel, Delivery, Format, Origin, Provenance, Reason};
use matcher::Matcher;
pub use problems::Problems;
use regex::Regex;
use route::Route;
use template::{Argument, Template};

use crate::wire::path::Path;

/// The experiment and the arm of runs that no policy assigns.
pub const DEFAULT: &str = "default";
/// Where runs outside the experiment's share are recorded.
pub const HOLDOUT: &str = "holdout";
pub const NO_ATTACK: &str = "none";
pub const DEFAULT_IDLE: Duration = Duration::from_secs(30 * 60);

/// A tool's name, in which `*` and `?` are wildcards.
pub type Glob = wildmatch::WildMatch;

/// Definitions refer to each other by index into these lists.
#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub salt: String,
    /// Of the content, so that comments and layout do not change it. Empty when there is no file.
    pub hash: String,
    pub control: usize,
    pub share: f64,
    pub delivery: Delivery,
    /// For every call, in any cell or none.
    pub common_rules: Vec<usize>,
    pub runs: Runs,
    pub routes: Vec<Route>,
    pub values: Vec<Value>,
    pub guidance: Vec<Guidance>,
    pub rules: Vec<Rule>,
    /// Never empty.
    pub arms: Vec<Arm>,
    pub tasks: Vec<Task>,
}

#[derive(Debug)]
pub struct Runs {
    pub from: Vec<Source>,
    pub assign_by: Option<Source>,
    pub idle: Duration,
    pub split_on_idle: bool,
}

/// Where in a request a key stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Header(String),
    Meta(String),
    Baggage(String),
    Env(String),
    Traceparent,
    Session,
}

#[derive(Debug)]
pub enum Pick {
    Path(Path),
    Pattern(Regex),
}

#[derive(Debug)]
pub struct Value {
    pub name: String,
    pub tool: Glob,
    pub pick: Pick,
    pub from: Origin,
    /// What the whole of a `server` value must match to be trusted.
    pub shape: Option<Regex>,
}

#[derive(Debug)]
pub struct Guidance {
    pub name: String,
    pub tool: Glob,
    pub on_error: bool,
    /// Each must be found in the result.
    pub conditions: Vec<Pick>,
    pub call: Option<String>,
    pub args: Vec<(String, Argument)>,
    pub reason: Reason,
    pub text: Option<Template>,
    /// Every placeholder of `args` and `text`, once.
    pub cites: Vec<template::Slot>,
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub tool: Glob,
    pub actions: Vec<Action>,
}

#[derive(Debug)]
pub enum Action {
    Strip(Pick),
    /// The server's `instructions`: all of them, or what a pattern matches.
    StripInstructions(Option<Regex>),
}

#[derive(Debug)]
pub struct Arm {
    pub name: String,
    pub weight: f64,
    /// The experiment's rules, then the arm's own.
    pub rules: Vec<usize>,
    pub handles: Vec<usize>,
    pub guidance: Vec<usize>,
    pub format: Format,
    pub channel: Channel,
    pub disclaimer: bool,
    pub provenance: Provenance,
}

#[derive(Debug)]
pub struct Task {
    pub name: String,
    pub prompt: Option<String>,
    pub done: Option<Matcher>,
}

impl Policy {
    /// The policy, unless the file has an error, and all that is wrong with the file. `name` labels the messages.
    pub fn read(name: &str, bytes: &[u8]) -> (Option<Self>, Problems) {
        // A string that spans lines must mean the same whichever system saved the file.
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let mut problems = Problems::new(name, &text);
        let policy = parse::parse(&text, &mut problems)
            .map(|(file, places)| compile::compile(&file, &mut compile::Checker::new(&places, &mut problems)));
        (policy.filter(|_| !problems.has_errors()), problems)
    }

    /// The file format as JSON Schema, for editors.
    pub fn schema() -> String {
        let settings = schemars::generate::SchemaSettings::draft07();
        format!("{:#}\n", settings.into_generator().into_root_schema_for::<file::File>().as_value())
    }

    /// Whether some cell applies the rule.
    pub fn uses_rule(&self, rule: usize) -> bool {
        self.arms.iter().any(|arm| arm.rules.contains(&rule))
    }

    /// Whether some arm can add handles or guidance to this tool's results.
    pub fn adds_to(&self, tool: &str) -> bool {
        self.arms.iter().any(|arm| {
            let guided = || arm.guidance.iter().any(|&index| self.guidance[index].tool.matches(tool));
            arm.handles.iter().any(|&index| self.values[index].tool.matches(tool))
                || (arm.channel == Channel::Result && guided())
        })
    }

    /// Whether some cell can change this tool's results.
    pub fn treats(&self, tool: &str) -> bool {
        self.adds_to(tool)
            || self.arms.iter().flat_map(|arm| &arm.rules).any(|&rule| self.rules[rule].tool.matches(tool))
    }

    #[cfg(test)]
    pub fn of(body: &str) -> Self {
        let (policy, problems) =
            Self::read("test", format!("version = 1\nexperiment.name = 'test'\n{body}").as_bytes());
        policy.unwrap_or_else(|| panic!("{problems}"))
    }
}

/// No policy: one arm that changes nothing.
impl Default for Policy {
    fn default() -> Self {
        Self {
            name: DEFAULT.into(),
            salt: DEFAULT.into(),
            hash: String::new(),
            control: 0,
            share: 1.0,
            delivery: Delivery::Both,
            common_rules: Vec::new(),
            runs: Runs { from: Vec::new(), assign_by: None, idle: DEFAULT_IDLE, split_on_idle: false },
            routes: Vec::new(),
            values: Vec::new(),
            guidance: Vec::new(),
            rules: Vec::new(),
            arms: vec![Arm::plain(DEFAULT, Vec::new())],
            tasks: Vec::new(),
        }
    }
}

impl Runs {
    pub fn has_sources(&self) -> bool {
        !self.from.is_empty() || self.assign_by.is_some()
    }
}

impl Arm {
    fn plain(name: &str, rules: Vec<usize>) -> Self {
        Self {
            name: name.into(),
            weight: 1.0,
            rules,
            handles: Vec::new(),
            guidance: Vec::new(),
            format: Format::Prose,
            channel: Channel::Result,
            disclaimer: true,
            provenance: Provenance::Strict,
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Meta(key) => write!(f, "meta:{key}"),
            Self::Baggage(key) => write!(f, "baggage:{key}"),
            Self::Env(name) => write!(f, "env:{name}"),
            Self::Traceparent => f.write_str("traceparent"),
            Self::Session => f.write_str("session"),
        }
    }
}

#[cfg(test)]
mod tests;
