//! Values, and the guidance that cites them.

use crate::policy::checker::Checker;
use crate::policy::compiled::{Guidance, Mint, Value, ValueSource};
use crate::policy::file::{self, File, Origin, Reason};
use crate::policy::filter::CallFilter;
use crate::policy::pick::Glob;
use crate::policy::places::At;
use crate::policy::template::{Argument, Slot, Template};

pub fn value(check: &mut Checker, at: &At, name: &str, value: &file::Value) -> Option<Value> {
    if let Some(mint) = &value.mint {
        if value.path.is_some() || value.pattern.is_some() || value.from.is_some() || value.shape.is_some() {
            check.error(at, "a minted value is not read from a result", "keep only `tool` and `mint`");
        }
        let (tool, at) = (check.calls(at), at.key("mint"));
        let (taker, parameter) =
            (check.calls(&at), check.required(&at, "parameter", &mint.parameter, "parameter = \"ticket\""));
        let source = ValueSource::Mint(Mint { tool: taker?, parameter: parameter?.clone() });
        return Some(Value { name: name.into(), tool: tool?, source, from: Origin::Server, shape: None });
    }
    let from = value.from.unwrap_or(Origin::Content);
    if from == Origin::Server && value.pattern.is_some() && value.shape.is_none() {
        let help =
            "content can forge a line of text, so say what the server's own values look like: shape = '[0-9a-f]{40}'";
        check.lacks(at, "a `shape`, as a `server` value picked by a pattern", help);
    }
    if from == Origin::Content && value.shape.is_some() {
        check.warn(
            &at.key("shape"),
            "a shape has no effect on a `content` value",
            "add from = \"server\", or remove it",
        );
    }
    let shape = (value.shape.as_ref())
        .filter(|shape| check.pattern(&at.key("shape"), shape).is_some())
        .and_then(|shape| check.pattern(&at.key("shape"), &format!(r"\A(?:{shape})\z")));
    let (tool, pick) = (check.calls(at), check.pick(at, &value.path, &value.pattern));
    Some(Value { name: name.into(), tool: tool?, source: ValueSource::Pick(pick?), from, shape })
}

pub fn guidance(check: &mut Checker, at: &At, name: &str, guidance: &file::Guidance, file: &File) -> Option<Guidance> {
    let tool = check.calls(at);
    if guidance.text.is_none() && guidance.reason.is_none() && guidance.call.is_none() {
        check.lacks(at, "`text`, or else `call` and `reason`", "add a line such as: text = \"Next, read a hit.\"");
    } else if guidance.text.is_none() && !names_a_step(guidance) {
        check.required(at, "reason", &guidance.reason, "reason = \"next_step\"");
        check.required(at, "call", &guidance.call, "call = \"search\"");
    } else if guidance.call.is_none() && guidance.reason.is_none() && !guidance.args.is_empty() {
        check.lacks(at, "the `call` that its `args` are for", "add a line such as: call = \"search\"");
    }
    let mut when = super::when::when(check, &at.key("when"), guidance.when.as_ref(), file);
    when.error.get_or_insert(false);
    when.times = check.at_least(&at.key("times"), guidance.times, 1);
    let mut citing = Citing { check, file, cites: Vec::new() };
    let args = citing.table(&at.key("args"), guidance.args.iter());
    let text = guidance.text.as_ref().map(|text| citing.template(&at.key("text"), text));
    let cites = citing.cites;
    if guidance.text.as_ref().is_some_and(|text| text.trim().is_empty()) && !names_a_step(guidance) {
        check.error(&at.key("text"), "this guidance has no words", "write the words to show");
    }
    for slot in &cites {
        let Slot::Value(index) = *slot else { continue };
        let (name, value) = file.values.get_index(index)?;
        if let Some([ours, theirs]) = tool.as_ref().and_then(|tool| never_together(tool, value)) {
            let message = format!("{at} can never fire: it is for `{ours}`, but `{name}` is read from `{theirs}`");
            check.error(&at.key("tool"), &message, "guidance cites values of the result that it is added to");
        }
    }
    Some(Guidance {
        name: name.into(),
        tool: tool?,
        when,
        call: guidance.call.clone(),
        args,
        reason: guidance.reason,
        text,
        cites,
    })
}

/// Whether it says what to do next in the keys that the typed format shows.
pub fn names_a_step(guidance: &file::Guidance) -> bool {
    guidance.reason.is_some_and(|reason| reason == Reason::Finished || guidance.call.is_some())
}

/// A text that may cite values and arguments.
pub fn citing_template(check: &mut Checker, at: &At, text: &str, file: &File) -> Template {
    Citing { check, file, cites: Vec::new() }.template(at, text)
}

/// What the filter is for and what the value is read from, if no call can be both.
pub fn never_together(filter: &CallFilter, value: &file::Value) -> Option<[String; 2]> {
    let (ours, theirs) = (filter.to_string(), value.tool.clone().or(value.resource.clone())?);
    if filter.is_resource != value.tool.is_none() || !may_overlap(&ours, &theirs) {
        return Some([ours, theirs]);
    }
    let servers = [filter.server.as_ref()?.to_string(), value.server.clone()?];
    (!may_overlap(&servers[0], &servers[1])).then_some(servers)
}

fn may_overlap(one: &str, other: &str) -> bool {
    let matches = |glob: &str, name: &str| Glob::new(glob).matches(name);
    [one, other].iter().all(|tool| tool.contains(['*', '?'])) || matches(one, other) || matches(other, one)
}

/// Compiles templates, and notes what they cite.
struct Citing<'c, 'a> {
    check: &'c mut Checker<'a>,
    file: &'c File,
    cites: Vec<Slot>,
}

impl Citing<'_, '_> {
    fn template(&mut self, at: &At, text: &str) -> Template {
        self.check.template(at, text, |check, name| {
            let slot = match name.strip_prefix("args.") {
                Some(argument) => Slot::Argument(argument.into()),
                None => Slot::Value(check.name(at, name, "values", &self.file.values)?),
            };
            if !self.cites.contains(&slot) {
                self.cites.push(slot.clone());
            }
            Some(slot)
        })
    }

    fn table<'v>(
        &mut self,
        at: &At,
        members: impl Iterator<Item = (&'v String, &'v serde_json::Value)>,
    ) -> Vec<(String, Argument)> {
        members.map(|(key, value)| (key.clone(), self.argument(&at.key(key), value))).collect()
    }

    fn argument(&mut self, at: &At, value: &serde_json::Value) -> Argument {
        match value {
            serde_json::Value::String(text) => Argument::Text(self.template(at, text)),
            serde_json::Value::Array(items) => {
                Argument::List(items.iter().map(|item| self.argument(at, item)).collect())
            }
            serde_json::Value::Object(members) => {
                self.check.no_dates(at, value);
                Argument::Table(self.table(at, members.iter()))
            }
            scalar => Argument::Spelled(scalar.to_string()),
        }
    }
}
