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
}

impl CallTest {
    pub fn of(tool: Glob) -> Self {
        Self { tool, args: Vec::new() }
    }
}

#[derive(Debug)]
pub enum Test {
    Equals(serde_json::Value),
    Contains(String),
    Pattern(Regex),
}
