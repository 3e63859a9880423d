//! Tests of a run's calls, as tasks state them. `score` evaluates them.

use regex::Regex;

use super::Glob;

#[derive(Debug)]
pub enum Matcher {
    Call(CallTest),
    Sequence(Vec<Matcher>),
    All(Vec<Matcher>),
    Any(Vec<Matcher>),
}

#[derive(Debug)]
pub struct CallTest {
    pub tool: Glob,
    pub args: Vec<(String, Test)>,
    /// An index into the policy's tests of results.
    pub result: Option<usize>,
}

impl Matcher {
    /// Whether some part of it is a call of this tool.
    pub fn names(&self, tool: &str) -> bool {
        match self {
            Self::Call(test) => test.tool.matches(tool),
            Self::Sequence(parts) | Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.names(tool)),
        }
    }
}

impl CallTest {
    pub fn of(tool: Glob) -> Self {
        Self { tool, args: Vec::new(), result: None }
    }
}

#[derive(Debug)]
pub enum Test {
    Equals(serde_json::Value),
    Contains(String),
    Pattern(Regex),
    /// Equal to this value, as an earlier result gave it.
    Value(usize),
}
