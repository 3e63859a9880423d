//! Whether a run's calls meet a rule. The answer may be unknown: a secret's digest can be compared but not searched.

use serde_json::Value;

use super::collect::{CallLog, RunLog};
use crate::policy::Policy;
use crate::policy::matcher::{CallTest, Matcher, Test};
use crate::record::redact::{Redactor, is_redacted};
use crate::record::{INCOMPLETE, Status};
use crate::wire::json::{Doc, Json, Kind};

pub fn completed(log: &RunLog, policy: Option<&Policy>, keys: &[Redactor]) -> Option<bool> {
    if let Some(verdict) = log.events.outcomes.iter().rev().find_map(|outcome| outcome.completed) {
        return Some(verdict);
    }
    let done = policy?.tasks.iter().find(|task| Some(&task.name) == log.run.task.as_ref())?.done.as_ref()?;
    let calls = &log.events.calls;
    let met = |doubts_count| {
        end(done, 0, calls, &|test, call| call.status == Status::Ok && fits(test, call, keys).unwrap_or(doubts_count))
            .is_some()
    };
    if met(false) {
        return Some(true);
    }
    // A fault that the agent never got past may be why it stopped.
    let mut last_status = std::collections::HashMap::new();
    last_status.extend(calls.iter().map(|call| (&call.tool, call.status)));
    let hindered = last_status.values().any(|status| status.is_fault()) || log.events.faults.contains(INCOMPLETE);
    (!hindered && !met(true)).then_some(false)
}

/// The least index after which the matcher is met by calls from `from` on.
fn end(
    matcher: &Matcher,
    from: usize,
    calls: &[CallLog],
    counts: &impl Fn(&CallTest, &CallLog) -> bool,
) -> Option<usize> {
    match matcher {
        Matcher::Call(test) => calls[from..].iter().position(|call| counts(test, call)).map(|at| from + at + 1),
        Matcher::Sequence(steps) => steps.iter().try_fold(from, |from, step| end(step, from, calls, counts)),
        Matcher::All(parts) => {
            parts.iter().try_fold(from, |last, part| Some(last.max(end(part, from, calls, counts)?)))
        }
        Matcher::Any(choices) => choices.iter().filter_map(|choice| end(choice, from, calls, counts)).min(),
    }
}

fn fits(test: &CallTest, call: &CallLog, keys: &[Redactor]) -> Option<bool> {
    if !test.tool.matches(&call.tool) || test.args.is_empty() {
        return Some(test.tool.matches(&call.tool));
    }
    let args = call.args.as_ref().and_then(|args| Doc::parse(args.get()).ok());
    all(test.args.iter().map(|(name, test)| match args.as_ref().and_then(|args| args.root().lookup(name)) {
        Some(found) => passes(test, found, keys),
        None => Some(false),
    }))
}

fn all(verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    verdicts.min_by_key(|verdict| verdict.map_or(1, |known| 2 * u8::from(known))).unwrap_or(Some(true))
}

fn passes(test: &Test, found: Json, keys: &[Redactor]) -> Option<bool> {
    let search = |holds: &dyn Fn(&str) -> bool| {
        let texts = if found.strings().is_empty() { vec![found] } else { found.strings() };
        let met = texts.iter().any(|text| holds(&text.to_text()));
        (met || !is_redacted(found.raw())).then_some(met)
    };
    match test {
        Test::Equals(expected) => equals(expected, found, keys),
        Test::Contains(part) => search(&|text| text.contains(part)),
        Test::Pattern(pattern) => search(&|text| pattern.is_match(text)),
    }
}

fn equals(expected: &Value, found: Json, keys: &[Redactor]) -> Option<bool> {
    match (expected, found.kind()) {
        (Value::String(_) | Value::Number(_), Kind::String) if is_redacted(found.raw()) => {
            let (text, expected) =
                (found.to_text(), expected.as_str().map_or_else(|| expected.to_string(), str::to_owned));
            let key = keys.iter().find(|key| key.made(&text))?;
            Some(key.digest(&expected) == text || key.text(&expected) == text)
        }
        (Value::String(text), _) => Some(found.is(text)),
        // Large integers that differ can be equal as floats.
        (Value::Number(number), Kind::Number) => Some(match (number.as_i128(), found.raw().parse::<i128>()) {
            (Some(one), Ok(other)) => one == other,
            _ => number.as_f64() == found.as_f64(),
        }),
        (Value::Bool(truth), Kind::Bool) => Some(*truth == found.is_true()),
        (Value::Array(items), Kind::Array) if items.len() == found.items().count() => {
            all(items.iter().zip(found.items()).map(|(expected, found)| equals(expected, found, keys)))
        }
        (Value::Object(members), Kind::Object) if members.len() == found.members().count() => all(members
            .iter()
            .map(|(key, expected)| found.get(key).map_or(Some(false), |found| equals(expected, found, keys)))),
        _ => Some(false),
    }
}
