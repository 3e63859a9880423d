//! Drops lines by pattern, leaving a count.

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::rewrite::frames::Frames;
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;

use regex::Regex;

use crate::result::{ByLines, Match, Place, ResultView};
use crate::wire::json::Edit;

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
        Some(shape::action(match &self.pattern {
            Some(pattern) => DropLines::Matching(check.pattern(&at.key("pattern"), pattern)?),
            None => DropLines::StackFrames,
        }))
    }
}

enum DropLines {
    Matching(Regex),
    StackFrames,
}

impl Shape for DropLines {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        match self {
            Self::Matching(pattern) => {
                let lines = ByLines(|text: &str| runs(text, |line| pattern.is_match(line)));
                view.search(&lines).edit_each(view.root, counted)
            }
            // A trace stands within a record of JSON Lines, and is not one.
            Self::StackFrames => view.search(&stack_frames).edit_each(view.root, counted),
        }
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(vec![Loss::Strings])
    }
}

fn stack_frames(text: &str, place: Place) -> Vec<Range<usize>> {
    let mut frames = Frames::default();
    if place == Place::Text { runs(text, |line| frames.is_frame(line)) } else { Vec::new() }
}

/// The stretches of `text` whose lines are `unwanted`.
fn runs<'t>(text: &'t str, mut unwanted: impl FnMut(&'t str) -> bool) -> Vec<Range<usize>> {
    let (mut runs, mut at) = (Vec::<Range<usize>>::new(), 0);
    for line in text.split_inclusive('\n') {
        match runs.last_mut() {
            _ if !unwanted(line.trim_end_matches(['\r', '\n'])) => {}
            Some(run) if run.end == at => run.end += line.len(),
            _ => runs.push(at..at + line.len()),
        }
        at += line.len();
    }
    runs
}

fn counted(hit: Match) -> Option<Edit> {
    let (count, end) = (hit.datum.text.lines().count(), if hit.datum.text.ends_with('\n') { "\n" } else { "" });
    Some(hit.replace(&format!("[{count} line{} dropped]{end}", if count == 1 { "" } else { "s" })))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::shaped_by;

    #[test]
    fn records_of_json_lines_go_whole_and_a_trace_within_one_goes_alone() {
        let (debug, error) = (r#"{"level":"debug","n":1}"#, r#"{"level":"error","stack":"E\n    at f (/a.js:1:2)"}"#);
        let log = format!("{}{error}\n", format!("{debug}\n").repeat(20));
        for pattern in ["debug", r#""level":"debug""#] {
            let rule = DropLines::Matching(Regex::new(pattern).unwrap());
            assert_eq!(shaped_by(&rule, &log), format!("[20 lines dropped]\n{error}\n"));
        }
        assert_eq!(shaped_by(&DropLines::StackFrames, &log), log.replace("    at f (/a.js:1:2)", "[1 line dropped]"));
    }

    #[test]
    fn stack_frames_go_and_the_message_stays() {
        let dropped = |text| shaped_by(&DropLines::StackFrames, text);
        let python =
            "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\n    ^^^\nKeyError: 'x'";
        assert_eq!(dropped(python), "Traceback (most recent call last):\n[3 lines dropped]\nKeyError: 'x'");
        let node = r#"{"stack":"Error: no\n    at f (/a.js:1:2)\n    at /b.js:3:4","note":"  at noon"}"#;
        assert_eq!(dropped(node), r#"{"stack":"Error: no\n[2 lines dropped]","note":"  at noon"}"#);
    }
}
