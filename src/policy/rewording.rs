//! The checks that rules share which remove a server's words, or put the user's in their place.

use regex::Regex;

use super::checker::Checker;
use super::pick::Pick;
use super::places::At;
use super::template::Template;

pub const ORIGINAL: &str = "original";

impl Checker<'_> {
    /// A text whose only placeholder is the text that it replaces.
    pub fn around_original(&mut self, at: &At, text: &str) -> Template<()> {
        self.template(at, text, |check, name| {
            if name != ORIGINAL {
                check.error(
                    at,
                    &format!("unknown placeholder `{name}`"),
                    "use `{original}`, or write `{{` for a brace",
                );
            }
            Some(())
        })
    }

    /// The part of a result that a rule changes.
    pub fn part_of_result(&mut self, at: &At, path: &Option<String>, pattern: &Option<String>) -> Option<Pick> {
        let pick = self.pick(at, path, pattern)?;
        if matches!(&pick, Pick::Path(path) if path.last().is_none()) {
            self.error(&at.key("path"), "`$` is the whole result", "name a field, such as $.hint");
        }
        Some(pick)
    }

    /// The part of `instructions` that a rule changes, or `None` for all of them.
    pub fn part_of_instructions(&mut self, at: &At, path: &Option<String>, pattern: &Option<String>) -> Option<Regex> {
        if path.is_some() {
            self.error(&at.key("path"), "`instructions` are text, so a path finds nothing there", "use a `pattern`");
        }
        self.pattern_in(at, pattern)
    }
}
