//! Rules that put the user's words in place of a server's: `replace` and `describe`.

use regex::Regex;

use super::guidance::may_overlap;
use crate::policy::checker::Checker;
use crate::policy::file::{self, File, Origin};
use crate::policy::parse::At;
use crate::policy::pick::Pick;
use crate::policy::rule::{Action, Describe, Word};
use crate::policy::template::Template;

const ORIGINAL: &str = "original";

pub fn describe(check: &mut Checker, at: &At, describe: &file::Describe) -> Option<Action> {
    if describe.text.is_none() && describe.parameters.is_empty() {
        check.lacks(at, "`text` or `parameters`", "add one such as: text = \"{original} Use two or three words.\"");
    }
    let text = describe.text.as_ref().map(|text| around_original(check, &at.key("text"), text));
    let parameters = describe
        .parameters
        .iter()
        .map(|(name, text)| (name.clone(), around_original(check, &at.key("parameters").key(name), text)));
    Some(Action::Describe(Describe { text, parameters: parameters.collect() }))
}

pub fn replace(
    check: &mut Checker,
    at: &At,
    replace: &file::Replace,
    rule: &file::Rule,
    file: &File,
) -> Option<Action> {
    let (with, with_at) = (check.required(at, "with", &replace.with, "with = \"Next, read a hit.\""), at.key("with"));
    if with.is_some_and(String::is_empty) {
        check.error(&with_at, "there are no words to put in", "to remove text, use `strip`");
    }
    let has_group = replace.pattern.as_ref().and_then(|it| Regex::new(it).ok()).is_some_and(|it| it.captures_len() > 1);
    if has_group && with.is_some_and(|with| with.contains("$1")) {
        check.warn(&with_at, "`$1` is shown as it stands", "`{original}` is the whole match; a group cannot be cited");
    }
    if replace.instructions == Some(true) {
        let pattern = in_instructions(check, at, &replace.path, &replace.pattern);
        return Some(Action::Instructions { pattern, with: Some(around_original(check, &with_at, with?)) });
    }
    let pick = in_result(check, at, &replace.path, &replace.pattern);
    let with = check.template(&with_at, with?, |check, name| match name {
        ORIGINAL => Some(Word::Original),
        _ => server_value(check, &with_at, name, rule, file).map(Word::Value),
    });
    Some(Action::Replace(pick?, with))
}

/// A rule may be in every arm and in none, so it has no provenance to apply to what anyone may have written.
fn server_value(check: &mut Checker, at: &At, name: &str, rule: &file::Rule, file: &File) -> Option<usize> {
    if name.starts_with("args.") {
        check.error(at, "`replace` cannot cite an argument", "strip the text, and add guidance with a provenance");
        return None;
    }
    let index = check.name(at, name, "values", &file.values)?;
    let value = &file.values[index];
    if value.from != Some(Origin::Server) && value.mint.is_none() {
        let help =
            "add from = \"server\" if the server mints it; or strip the text, and add guidance with a provenance";
        check.error(at, &format!("`replace` cannot cite `{name}`, which anyone may have written"), help);
    }
    if let (Some(ours), Some(theirs)) = (&rule.tool, &value.tool)
        && !may_overlap(ours, theirs)
    {
        let message = format!("this rule is for `{ours}`, but `{name}` is read from `{theirs}`");
        check.error(at, &message, "a rule cites values of the result that it changes");
    }
    Some(index)
}

fn around_original(check: &mut Checker, at: &At, text: &str) -> Template<()> {
    check.template(at, text, |check, name| {
        if name != ORIGINAL {
            check.error(at, &format!("unknown placeholder `{name}`"), "use `{original}`, or write `{{` for a brace");
        }
        Some(())
    })
}

/// The part of a result that a rule changes.
pub fn in_result(check: &mut Checker, at: &At, path: &Option<String>, pattern: &Option<String>) -> Option<Pick> {
    let pick = check.pick(at, path, pattern)?;
    if matches!(&pick, Pick::Path(path) if path.last().is_none()) {
        check.error(&at.key("path"), "`$` is the whole result", "name a field, such as $.hint");
    }
    Some(pick)
}

/// The part of `instructions` that a rule changes, or `None` for all of them.
pub fn in_instructions(check: &mut Checker, at: &At, path: &Option<String>, pattern: &Option<String>) -> Option<Regex> {
    if path.is_some() {
        check.error(&at.key("path"), "`instructions` are text, so a path finds nothing there", "use a `pattern`");
    }
    pattern.as_ref().and_then(|pattern| check.pattern(&at.key("pattern"), pattern))
}
