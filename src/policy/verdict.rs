//! Whether one argument or result passes a test. The verdict may be unknown, since a secret's digest can be compared but not
//! searched. `keys` are those that such digests may have been made with.

use serde_json::Value;

use super::copies::Copies;
use super::matcher::{ResultTest, Test};
use crate::record::redact::{Redactor, is_redacted};
use crate::wire::json::{Doc, Json, Kind};

pub fn of_result(test: &ResultTest, copies: &Copies, keys: &[Redactor]) -> Option<bool> {
    let passing = |found: Json| all(test.tests.iter().map(|test| passes(test, found, keys)));
    match &test.pick {
        Some(pick) => any(copies.read(pick).iter().map(|datum| passing(Doc::parse(datum.spelled()).ok()?.root()))),
        None => any(copies.texts.iter().map(|text| text.string).chain(copies.structured).map(passing)),
    }
}

pub fn all(verdicts: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    any(verdicts.into_iter().map(|verdict| verdict.map(|it| !it))).map(|it| !it)
}

pub fn any(verdicts: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut doubted = false;
    let met = verdicts.into_iter().inspect(|verdict| doubted |= verdict.is_none()).any(|verdict| verdict == Some(true));
    (met || !doubted).then_some(met)
}

pub fn passes(test: &Test, found: Json, keys: &[Redactor]) -> Option<bool> {
    let search = |holds: &dyn Fn(&str) -> bool| {
        let met = found.strings().iter().any(|text| holds(&text.to_text()))
            || (found.kind() != Kind::String && holds(&found.compact()));
        (met || !is_redacted(found.raw())).then_some(met)
    };
    match test {
        Test::Equals(expected) => equals(expected, found, keys),
        Test::Contains(part) => search(&|text| text.contains(part)),
        Test::Pattern(pattern) => search(&|text| pattern.is_match(text)),
        Test::Value(_) => None,
    }
}

/// Either may be a digest of the other.
pub fn same_text(one: &str, other: &str, keys: &[Redactor]) -> Option<bool> {
    if one == other {
        return Some(true);
    }
    let (digest, plain) = match (is_redacted(one), is_redacted(other)) {
        (true, false) => (one, other),
        (false, true) => (other, one),
        _ => return Some(false),
    };
    let key = keys.iter().find(|key| key.made(digest))?;
    Some(key.digest(plain) == digest || key.text(plain) == digest)
}

fn equals(expected: &Value, found: Json, keys: &[Redactor]) -> Option<bool> {
    match (expected, found.kind()) {
        (Value::String(text), Kind::String) => same_text(text, &found.to_text(), keys),
        (Value::Number(number), Kind::String) if is_redacted(found.raw()) => {
            same_text(&number.to_string(), &found.to_text(), keys)
        }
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
