//! Drops lines by pattern, leaving a count.

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;

use regex::Regex;

use crate::result::{Place, ResultView};
use crate::wire::json::Edit;

/// A frame of a stack trace in Python; in JavaScript, Java and .NET; in Rust; in Go; in Ruby.
const STACK_FRAMES: &str = r#"^\s+File ".+", line \d+|^\s+at .*(\)|:\d+|:line \d+)$|^\s+\.\.\. \d+ more$|^\s+\d+: \S*::\S+|^\t\S+\.go:\d+|^\s+from \S+:\d+:in "#;

/// Drops lines, leaving a count.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// Those in which this regular expression matches.
    pattern: Option<String>,
    /// Or the frames of stack traces.
    stack_frames: Option<bool>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        let frames = self.stack_frames == Some(true);
        if frames == self.pattern.is_some() {
            check.lacks(at, "one of `pattern` and `stack_frames = true`", "for both, write two rules");
            return None;
        }
        let pattern = check.pattern(&at.key("pattern"), self.pattern.as_deref().unwrap_or(STACK_FRAMES))?;
        Some(shape::action(DropLines { pattern, frames }))
    }
}

struct DropLines {
    pattern: Regex,
    frames: bool,
}

impl Shape for DropLines {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        drop_lines(view, &self.pattern, self.frames)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(vec![Loss::Strings])
    }
}

/// With `frames`, a line that is indented under a dropped one goes with it, as Python's source lines are.
fn drop_lines(view: &ResultView, pattern: &Regex, frames: bool) -> Vec<Edit> {
    let find = |text: &str, place| {
        let (mut runs, mut at, mut under) = (Vec::<Range<usize>>::new(), 0, None);
        for line in text.split_inclusive('\n').filter(|_| place == Place::Text) {
            let (content, indent) = (line.trim_end_matches(['\r', '\n']), line.len() - line.trim_start().len());
            under =
                under.filter(|above| frames && indent > *above).or_else(|| pattern.is_match(content).then_some(indent));
            match runs.last_mut() {
                _ if under.is_none() => {}
                Some(run) if run.end == at => run.end += line.len(),
                _ => runs.push(at..at + line.len()),
            }
            at += line.len();
        }
        runs
    };
    let edits = view.search(&find).into_iter().map(|hit| {
        let (count, end) = (hit.datum.text.lines().count(), if hit.datum.text.ends_with('\n') { "\n" } else { "" });
        hit.replace(&format!("[{count} line{} dropped]{end}", if count == 1 { "" } else { "s" }))
    });
    edits.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped;

    #[test]
    fn stack_frames_go_and_the_message_stays() {
        let dropped = |text| shaped(text, |view| drop_lines(view, &Regex::new(STACK_FRAMES).unwrap(), true));
        let python =
            "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\n    ^^^\nKeyError: 'x'";
        assert_eq!(dropped(python), "Traceback (most recent call last):\n[3 lines dropped]\nKeyError: 'x'");
        let node = r#"{"stack":"Error: no\n    at f (/a.js:1:2)\n    at /b.js:3:4","note":"  at noon"}"#;
        assert_eq!(dropped(node), r#"{"stack":"Error: no\n[2 lines dropped]","note":"  at noon"}"#);
    }
}
