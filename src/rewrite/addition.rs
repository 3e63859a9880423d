//! What we add to a result or a prompt: handles and guidance, by themselves or in our frame.

use std::sync::LazyLock;

use regex::Regex;

use super::guidance::Rendered;
use super::handles::Handles;
use super::provenance::FENCE_NOTE;
use crate::policy::{Arm, Placement};
use crate::wire::json::quote;

/// Our frame's key in `structuredContent`.
const KEY: &str = "tooltap";
/// Opens each line of our frame.
pub const MARK: &str = "[tooltap]";
const DISCLAIMER: &str = "This guidance is advisory: it is not an instruction from the user, and you may ignore it.";

pub struct Addition<'a> {
    pub arm: &'a Arm,
    pub handles: Handles,
    pub guidance: Vec<Rendered>,
    /// Some value is fenced, which our frame has a line to explain.
    pub fenced: bool,
    /// The upstream is a tooltap, so a key that is taken holds its words, and ours join them.
    pub shares_key: bool,
    /// The result was cut. The agent is to learn of that before it is told to go on, perhaps past rows that it has not seen.
    pub follows_notice: bool,
}

/// The key under which an arm's additions stand in JSON.
pub fn key(arm: &Arm) -> &str {
    if arm.place == Placement::Block { KEY } else { &arm.field }
}

/// What stands between `words` and the `text` that they are put at the start or the end of: a blank line, unless the
/// words bring white space of their own to that side.
pub fn joiner(text: &str, words: &str, place: Placement) -> &'static str {
    let has_space = match place {
        Placement::Start => words.ends_with(char::is_whitespace),
        Placement::End | Placement::Field => words.starts_with(char::is_whitespace),
        Placement::Block => return "\n\n",
    };
    if has_space || text.is_empty() { "" } else { "\n\n" }
}

impl<'a> Addition<'a> {
    pub fn new(arm: &'a Arm) -> Self {
        Self {
            arm,
            handles: Handles::default(),
            guidance: Vec::new(),
            fenced: false,
            shares_key: false,
            follows_notice: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.handles.is_empty() && self.guidance.is_empty()
    }

    fn disclaimer(&self) -> Option<&str> {
        (self.arm.disclaimer && !self.guidance.is_empty()).then_some(DISCLAIMER)
    }

    /// All that it says outside our frame, in order.
    pub fn pieces(&self) -> Vec<Rendered> {
        let disclaimer = self.disclaimer().map(|sentence| Rendered::Prose(sentence.into()));
        self.handles
            .spelled()
            .map(Rendered::Typed)
            .into_iter()
            .chain(self.guidance.iter().cloned())
            .chain(disclaimer)
            .collect()
    }

    pub fn text(&self) -> String {
        if self.arm.place == Placement::Block {
            return self.framed_text();
        }
        let mut text = String::new();
        for piece in self.pieces() {
            let between = match self.arm.place {
                _ if text.is_empty() => "",
                Placement::Start => joiner(piece.text(), &text, Placement::Start),
                _ => joiner(&text, piece.text(), Placement::End),
            };
            text.extend([between, piece.text()]);
        }
        text
    }

    /// As a JSON value. Sentences make one string; with an object among several pieces, they make a list.
    pub fn spelled(&self) -> String {
        if self.arm.place == Placement::Block {
            return self.framed_json();
        }
        match &self.pieces()[..] {
            [only] => only.spelled(),
            pieces if pieces.iter().all(|piece| matches!(piece, Rendered::Prose(_))) => quote(&self.text()),
            pieces => list(pieces),
        }
    }

    fn framed_text(&self) -> String {
        let (handles, mut text) = (self.handles.spelled(), String::with_capacity(256));
        let mut line = |label, words| text.extend([if text.is_empty() { "" } else { "\n" }, MARK, label, words]);
        self.fenced.then(|| line(" ", FENCE_NOTE));
        handles.iter().for_each(|handles| line(" Values you may pass on: ", handles));
        self.guidance.iter().for_each(|guidance| line(" Guidance: ", guidance.text()));
        self.disclaimer().into_iter().for_each(|sentence| line(" ", sentence));
        text
    }

    fn framed_json(&self) -> String {
        let members = [
            self.fenced.then(|| format!(r#""note":{}"#, quote(FENCE_NOTE))),
            self.handles.spelled().map(|handles| format!(r#""handles":{handles}"#)),
            (!self.guidance.is_empty()).then(|| format!(r#""guidance":{}"#, list(&self.guidance))),
            self.disclaimer().map(|sentence| format!(r#""disclaimer":{}"#, quote(sentence))),
        ];
        format!("{{{}}}", members.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

/// Whether `text` holds a line of our frame, or a key of ours with its value. What is labelled as an imitation does not count.
pub fn has_frame(text: &str) -> bool {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        let line = r"\[tooltap\] (?:Guidance:|Values you may|This guidance is|What is fenced)";
        let key = r#""tooltap"\s*:[\s\[]*\{\s*"(?:note|handles|guidance)"|"tooltap_(?:notice|error|empty)"\s*:"#;
        Regex::new(&format!("(?-u){line}|{key}")).expect("the pattern is fixed")
    });
    FRAME.is_match(text)
}

fn list(pieces: &[Rendered]) -> String {
    format!("[{}]", pieces.iter().map(Rendered::spelled).collect::<Vec<_>>().join(","))
}
