//! The conditions of `when` that a result decides by itself, and how all of them read in words.

use super::cap::rows;
use super::emptiness::is_empty;
use crate::policy::matcher::Matcher;
use crate::policy::{Pick, When};
use crate::result::{Part, ResultView};

pub fn holds(when: &When, view: &ResultView) -> bool {
    let is_error = view.is_error();
    when.error.is_none_or(|wanted| wanted == is_error)
        && when.empty.is_none_or(|wanted| wanted == (!is_error && is_empty(view, None)))
        && when.rows_over.is_none_or(|most| row_count(view) > most)
        && when.picks.iter().all(|pick| is_found(pick, view))
}

/// The copies may differ in shape, so the longer one counts.
fn row_count(view: &ResultView) -> usize {
    let (in_text, _) = rows::count_blocks(&view.texts);
    view.structured.map_or(in_text, |json| rows::count(json).0.max(in_text))
}

fn is_found(pick: &Pick, view: &ResultView) -> bool {
    match pick {
        Pick::Path(_) => view.read(pick).any(|it| !it.is_absent() && (it.is_string || &*it.text != "false")),
        Pick::Pattern(pattern) => {
            view.texts.iter().any(|text| pattern.is_match(text.text()))
                || view.matches(pick, Part::Whole).next().is_some()
        }
    }
}

/// Completes "When a call of search". `signs` complete "its result", and come before those of the conditions.
pub fn in_words(when: &When, mut signs: Vec<String>) -> String {
    let mut words = String::from(if when.error == Some(true) { "fails" } else { "succeeds" });
    words.extend(when.failures.filter(|count| *count > 1).map(|count| format!(" {count} times in a row")));
    signs.extend(when.picks.iter().map(|pick| match pick {
        Pick::Path(path) => format!("has {path}"),
        Pick::Pattern(pattern) => format!("matches /{pattern}/"),
    }));
    signs.extend(when.empty.map(|empty| if empty { "is empty" } else { "is not empty" }.into()));
    signs.extend(when.rows_over.map(|rows| format!("has more than {rows} rows")));
    words.extend((!signs.is_empty()).then(|| format!(" and its result {}", signs.join(" and "))));
    words.extend(when.after.iter().map(|test| format!(", after {}", calls_in_words(test))));
    words.extend(when.unless.iter().map(|test| format!(", unless it follows {}", calls_in_words(test))));
    words
}

fn calls_in_words(test: &Matcher) -> String {
    let joined = |parts: &[Matcher], word| parts.iter().map(calls_in_words).collect::<Vec<_>>().join(word);
    match test {
        Matcher::Call(call) => format!("a call of {}", call.tool),
        Matcher::Sequence(steps) => joined(steps, " and then "),
        Matcher::All(parts) => joined(parts, " and "),
        Matcher::Any(choices) => joined(choices, " or "),
        Matcher::Not(inner) => format!("anything but {}", calls_in_words(inner)),
    }
}
