//! Tasks, and the tests of a run's calls that they state.

use serde_json::Value;

use super::Checker;
use crate::policy::matcher::{CallTest, Matcher, Test};
use crate::policy::parse::At;
use crate::policy::problems::suggest;
use crate::policy::{Task, file};

const TESTS: [&str; 3] = ["equals", "contains", "pattern"];

pub fn task(check: &mut Checker, at: &At, name: &str, task: &file::Task, file: &file::File) -> Option<Task> {
    let done = task.done.as_ref().and_then(|done| matcher(check, &at.key("done"), done, file));
    Some(Task { name: name.into(), prompt: task.prompt.clone(), done })
}

pub fn matcher(check: &mut Checker, at: &At, written: &file::Matcher, file: &file::File) -> Option<Matcher> {
    let mut list = |key: &str, items: &Option<Vec<file::Matcher>>| {
        let (at, items) = (at.key(key), items.as_ref()?);
        if items.is_empty() {
            check.lacks(&at, "at least one call", "add one such as { tool = \"search\" }");
        }
        Some(items.iter().enumerate().filter_map(|(index, item)| matcher(check, &at.key(index), item, file)).collect())
    };
    let mut forms = Vec::new();
    forms.extend(list("sequence", &written.sequence).map(Matcher::Sequence));
    forms.extend(list("all", &written.all).map(Matcher::All));
    forms.extend(list("any", &written.any).map(Matcher::Any));
    if forms.is_empty() || written.tool.is_some() || !written.args.is_empty() {
        let args = written.args.iter().flat_map(|(name, value)| {
            tests(check, &at.key("args").key(name), value).into_iter().map(|test| (name.clone(), test))
        });
        let args = args.collect();
        forms.push(Matcher::Call(CallTest { tool: check.tool(at, &written.tool)?, args }));
    }
    if forms.len() > 1 {
        check.error(at, "this is more than one test", "keep one, or list them under `all`");
    }
    forms.pop()
}

fn tests(check: &mut Checker, at: &At, value: &Value) -> Vec<Test> {
    check.no_dates(at, value);
    let Value::Object(table) = value else { return vec![Test::Equals(value.clone())] };
    if table.is_empty() {
        check.lacks(at, "a test", &format!("add one of `{}`", TESTS.join("`, `")));
    }
    let test = |(key, operand): (&String, &Value)| {
        let at = at.key(key);
        match (key.as_str(), operand) {
            ("equals", _) => return Some(Test::Equals(operand.clone())),
            ("contains", Value::String(text)) => return Some(Test::Contains(text.clone())),
            ("pattern", Value::String(pattern)) => return check.pattern(&at, pattern).map(Test::Pattern),
            (known, _) if TESTS.contains(&known) => check.error(&at, "invalid type", "write a string, in quotes"),
            _ => check.error(&at, &format!("unknown key `{key}`"), &suggest(key, TESTS.into_iter())?),
        }
        None
    };
    table.iter().filter_map(test).collect()
}
