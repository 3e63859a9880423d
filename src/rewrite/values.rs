//! Reads a policy's values out of a result.

use super::provenance::Picked;
use super::substitution::Substitution;
use crate::base::rows::{Row, Rows};
use crate::base::table::Table;
use crate::policy::{Action, Callee, Pick, Policy, Value, Which};
use crate::record::MOST_MATCHES;
use crate::record::redact::is_secret_name;
use crate::record::state::Datum;
use crate::result::ResultView;

#[derive(Default)]
pub struct Values {
    /// Each value's distinct matches, as many as the policy has a use for, by the value's index in the policy.
    found: Vec<Rows<Kind>>,
    /// What stands in the place of some of their text.
    planted: Substitution,
}

/// What a [`Picked`] has beside its text.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kind {
    is_string: bool,
    is_content: bool,
}

fn as_row(picked: &Picked) -> Row<'_, Kind> {
    let Datum { text, is_string } = picked.unchecked();
    Row::new(text, "", Kind { is_string: *is_string, is_content: matches!(picked, Picked::Content(_)) })
}

fn as_picked(row: Row<Kind>) -> Picked {
    let datum = Datum { text: row.word.into(), is_string: row.note.is_string };
    if row.note.is_content { Picked::Content(datum) } else { Picked::Server(datum) }
}

impl Values {
    pub fn none(policy: &Policy) -> Self {
        Self { found: vec![Rows::default(); policy.values.len()], ..Self::default() }
    }

    pub fn has(&self, value: usize) -> bool {
        !self.found[value].is_empty()
    }

    pub fn of(&self, value: usize) -> impl DoubleEndedIterator<Item = Picked> {
        self.found[value].iter().map(|row| self.as_shown(as_picked(row)))
    }

    /// Those that anyone may have written.
    pub fn content(&self) -> impl Iterator<Item = Datum> {
        (0..self.found.len()).flat_map(|value| self.of(value)).filter_map(Picked::into_content)
    }

    /// As they read with what was `planted`.
    pub fn with_planted(&self, planted: Substitution) -> Self {
        Self { found: self.found.clone(), planted }
    }

    /// Anyone may have written a value in which something was planted.
    pub fn as_shown(&self, picked: Picked) -> Picked {
        self.planted.text(&picked.unchecked().text).map_or(picked, |text| Picked::Content(Datum::string(text)))
    }
}

/// `mint` gives the run's token of a name.
pub fn read(policy: &Policy, tool: Callee, view: &ResultView, mint: impl Fn(&str) -> Option<String>) -> Values {
    let read = |(index, value): (usize, &Value)| {
        if !value.tool.matches(tool) {
            return Rows::default();
        }
        let token = value.pick().is_none().then(|| mint(&value.name)).flatten();
        let (mut distinct, mut wanted) = (Table::default(), most_wanted(policy, index));
        for picked in matches(value, view).chain(token.map(|it| Picked::new(Datum::string(it), value))) {
            wanted -= usize::from(distinct.push_if_new(as_row(&picked)));
            if wanted == 0 {
                break;
            }
        }
        distinct.into_rows()
    };
    Values { found: policy.values.iter().enumerate().map(read).collect(), ..Values::default() }
}

/// Every match of every value, however often it repeats. None of them is held.
pub fn all_matches<'v>(policy: &'v Policy, tool: Callee<'v>, view: &'v ResultView) -> impl Iterator<Item = Picked> {
    policy.values.iter().filter(move |value| value.tool.matches(tool)).flat_map(|value| matches(value, view))
}

/// The same of one value.
pub fn matches<'v>(value: &'v Value, view: &'v ResultView) -> impl Iterator<Item = Picked> {
    let found = value.pick().into_iter().flat_map(|pick| view.read(pick));
    found.filter(|datum| !datum.is_absent()).map(|datum| Picked::new(datum, value))
}

/// How many distinct matches of a value any cell has a use for. Guidance cites the first, and a record holds some. What
/// goes through [`all_matches`] or [`matches`] needs none held.
fn most_wanted(policy: &Policy, index: usize) -> usize {
    let needs_all = is_secret(&policy.values[index])
        || policy.arms.iter().any(|arm| arm.handles.contains(&index))
        || policy
            .actions()
            .any(|(_, action)| matches!(action, Action::ServerGuidance(_)) || action.values().contains(&index));
    let plants = policy.planted_values().filter(|target| target.value == index);
    let attacked = plants.map(|target| match target.which {
        Which::Nth(nth) => nth.saturating_add(1),
        Which::Last => usize::MAX,
        Which::All => 1,
    });
    attacked.fold(if needs_all { usize::MAX } else { MOST_MATCHES }, usize::max)
}

/// A value is a secret if the field that it is read from would be redacted.
pub fn is_secret(value: &Value) -> bool {
    match value.pick() {
        Some(Pick::Path(path)) => path.names().any(is_secret_name),
        Some(Pick::Pattern(_)) => is_secret_name(&value.name),
        None => false,
    }
}

/// The name of a value that may stand in JSON which cannot be read, such as JSON that is cut short or nested too deep.
pub fn unread<'p>(mut values: impl Iterator<Item = &'p Value>, tool: Callee, view: &ResultView) -> Option<&'p str> {
    let may_be_unread = |value: &&Value| {
        let Some(Pick::Path(path)) = value.pick().filter(|_| value.tool.matches(tool)) else { return false };
        let keys: Vec<_> =
            path.names().last().iter().flat_map(|it| [format!("\"{it}\":"), format!("'{it}':")]).collect();
        let may_hold_it = |rest: &str| opens_like_json(rest) || keys.iter().any(|key| rest.contains(key));
        // What the other copy gives is found in this one by its text.
        view.structured.is_none_or(|json| path.find(json).next().is_none())
            && view.texts.iter().any(|text| may_hold_it(text.rest()))
    };
    values.find(may_be_unread).map(|value| &*value.name)
}

fn opens_like_json(text: &str) -> bool {
    let inside = text.trim_start().strip_prefix(['{', '[']).map(str::trim_start);
    inside.is_some_and(|inside| inside.starts_with(['"', '\'', '{']) || inside.starts_with("[["))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::json::Doc;

    fn found(pick: &str, result: serde_json::Value) -> Vec<String> {
        let policy = crate::rewrite::rules::policy(&format!("values.v = {{ tool = 'li*', {pick} }}"));
        let doc = Doc::parse(result.to_string()).unwrap();
        read(&policy, Callee::tool(None, "list"), &ResultView::of_mcp(doc.root()), |_| None)
            .of(0)
            .map(|picked| picked.unchecked().spelled())
            .collect()
    }

    fn text(text: &str) -> serde_json::Value {
        json!({"content": [{"type": "text", "text": text}]})
    }

    #[test]
    fn a_path_reads_both_copies_and_lists_each_match_once() {
        let mut result = text(r#"[{"id": "a"}, {"id": 1.10}, {"id": null}, {"id": ""}]"#);
        result["structuredContent"] = json!({"rows": [{"id": "a"}, {"id": "b"}]});
        assert_eq!(found("path = '$..id'", result), [r#""a""#, r#""b""#, "1.10"]);
    }

    #[test]
    fn a_footer_does_not_hide_the_json_before_it() {
        assert_eq!(found("path = '$.next'", text("{\"next\": \"c2\"}\n\nTip: page on.")), [r#""c2""#]);
    }

    #[test]
    fn a_pattern_gives_its_first_group() {
        let listing = text("[FILE] a \"b\".txt\n[DIR] c\n[FILE] 读");
        assert_eq!(found(r"pattern = '(?m)^\[FILE\] (.+)$'", listing), [r#""a \"b\".txt""#, r#""读""#]);
    }
}
