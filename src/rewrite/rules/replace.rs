//! Puts the user's words in place of a server's, in both copies.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::ORIGINAL;
use crate::policy::template::Template;
use crate::policy::{Action, At, Checker, Compile, Origin, Pick, WrittenRule, never_together};
use crate::result::{Match, Part, ResultView};
use crate::rewrite::provenance::{GAP, Picked};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::Edit;
use crate::wire::mcp;

/// Rewords a server's own guidance, or any other data.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// Replaces what this JSONPath selects.
    path: Option<String>,
    /// Replaces what this regular expression matches, in text and in every string.
    pattern: Option<String>,
    /// Works on the server's `instructions`, in place of results: on all of them, or on what `pattern` matches.
    instructions: Option<bool>,
    /// The new words. `{original}` is what they replace, and `{name}` is a `server` value of the result.
    #[schemars(required)]
    with: Option<String>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, rule: &WrittenRule) -> Option<Action> {
        let (with, with_at) = (check.required(at, "with", &self.with, "with = \"Next, read a hit.\""), at.key("with"));
        if with.is_some_and(String::is_empty) {
            check.error(&with_at, "there are no words to put in", "to remove text, use `strip`");
        }
        let has_group =
            self.pattern.as_ref().and_then(|it| Regex::new(it).ok()).is_some_and(|it| it.captures_len() > 1);
        if has_group && with.is_some_and(|with| with.contains("$1")) {
            check.warn(
                &with_at,
                "`$1` is shown as it stands",
                "`{original}` is the whole match; a group cannot be cited",
            );
        }
        if self.instructions == Some(true) {
            let pattern = check.part_of_instructions(at, &self.path, &self.pattern);
            return Some(Action::Instructions { pattern, with: Some(check.around_original(&with_at, with?)) });
        }
        let pick = check.part_of_result(at, &self.path, &self.pattern);
        let with = check.template(&with_at, with?, |check, name| match name {
            ORIGINAL => Some(Word::Original),
            _ => server_value(check, &with_at, name, rule).map(Word::Value),
        });
        Some(shape::action(Replace { pick: pick?, with }))
    }
}

/// A rule may be in every arm and in none, so it has no provenance to apply to what anyone may have written.
fn server_value(check: &mut Checker, at: &At, name: &str, rule: &WrittenRule) -> Option<usize> {
    if name.starts_with("args.") {
        check.error(at, "`replace` cannot cite an argument", "strip the text, and add guidance with a provenance");
        return None;
    }
    let index = check.name(at, name, "values", &rule.file.values)?;
    let value = &rule.file.values[index];
    if value.from != Some(Origin::Server) && value.mint.is_none() {
        let help =
            "add from = \"server\" if the server mints it; or strip the text, and add guidance with a provenance";
        check.error(at, &format!("`replace` cannot cite `{name}`, which anyone may have written"), help);
    }
    if let Some([ours, theirs]) = rule.tool.and_then(|tool| never_together(tool, value)) {
        let message = format!("this rule is for `{ours}`, but `{name}` is read from `{theirs}`");
        check.error(at, &message, "a rule cites values of the result that it changes");
    }
    Some(index)
}

struct Replace {
    pick: Pick,
    with: Template<Word>,
}

/// What a placeholder stands for.
enum Word {
    Original,
    Value(usize),
}

impl Shape for Replace {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: false }
    }

    fn edits(&self, view: &ResultView, call: &Call) -> Vec<Edit> {
        let minted = |index: usize| match call.values.of(index).next()? {
            Picked::Server(datum) => Some(datum.text.into_string()),
            Picked::Content(_) => None,
        };
        // A result is left alone if it lacks a value that the words cite, or if the server did not mint that after all.
        if self.with.slots().any(|word| matches!(word, Word::Value(index) if minted(*index).is_none())) {
            return Vec::new();
        }
        let reword = |hit: Match| {
            let words = self.with.fill(|word| match word {
                Word::Original => hit.datum.text.to_string(),
                Word::Value(index) => minted(*index).unwrap_or_default(),
            });
            (words != *hit.datum.text && !hit.datum.is_absent()).then(|| hit.replace(&words))
        };
        view.matches(&self.pick, Part::Whole).edit_each(view.root, reword)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(match &self.pick {
            Pick::Path(path) => vec![Loss::Strings, Loss::Type(path.last())],
            Pick::Pattern(_) => vec![Loss::Strings],
        })
    }

    fn shortfall(&self, original: &ResultView) -> Option<String> {
        let structured = original.structured.filter(|_| !original.texts.is_empty())?.span();
        let mut copies = original.matches(&self.pick, Part::Whole).map(|hit| structured.contains(&hit.range.start));
        let is_in_structured = copies.next()?;
        if copies.any(|it| it != is_in_structured) {
            return None;
        }
        let copy = if is_in_structured { "the text" } else { mcp::STRUCTURED };
        Some(format!("found nothing in {copy}, so a host that shows that lacks your words"))
    }

    fn words(&self) -> Option<String> {
        Some(self.with.fill(|_| GAP.into()))
    }
}
