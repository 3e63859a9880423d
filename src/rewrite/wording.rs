//! Recognises an arm's unmarked words when an agent copies them into a write. They are known by their form, so this holds
//! after a restart and on any replica, with nothing remembered.

use regex::Regex;

use super::addition::Addition;
use super::guidance::Filled;
use super::provenance::Cleared;
use super::write_back::packed;
use crate::policy::copies::search_json;
use crate::policy::payload::spellings;
use crate::policy::{Action, Arm, Channel, Placement, Policy};
use crate::wire::json::Json;

/// Stands for any value in a text whose form is wanted. It is a character for private use, which JSON does not escape.
pub const GAP: &str = "\u{e000}";
/// Words of this many bytes, white space aside, stand in no file by chance. Shorter ones, such as "No more results.", count
/// only where they stand as they were placed.
const UNMISTAKABLE: usize = 24;

/// Of longer words, this many characters are looked for.
const ENOUGH: usize = 120;
/// An agent may indent JSON again, or change line ends.
const ANY_SPACE: &str = r"(?:[ \t\r\n]|\\[nrt])*";

#[derive(Default)]
pub struct Wording(Vec<Regex>);

impl Wording {
    pub fn of(policy: &Policy, arm: &Arm) -> Self {
        let mut wording = Self::default();
        if arm.place != Placement::Block {
            for text in additions(policy, arm) {
                wording.add(&text, |form| as_placed(arm, &text, form));
            }
        }
        for action in arm.rules.iter().flat_map(|&rule| &policy.rules[rule].actions) {
            if let Action::Replace(_, with) = action {
                wording.add(&with.fill(|_| GAP.into()), |form| format!(r"(?m)^\s*{form}\s*$"));
            }
        }
        wording
    }

    /// `placed` takes a pattern for the text, and gives one for the text in its place.
    fn add(&mut self, text: &str, placed: impl FnOnce(&str) -> String) {
        let pattern = |part: &str| part.chars().take(ENOUGH).map(spellings).collect::<Vec<_>>().join(ANY_SPACE);
        // A value that is no string stands without its quotes.
        let parts: Vec<_> = text.split(GAP).map(|part| packed(part.trim().trim_matches('"'))).collect();
        let pattern = match parts.iter().max_by_key(|part| part.len()).filter(|longest| !longest.is_empty()) {
            Some(longest) if longest.len() >= UNMISTAKABLE => pattern(longest),
            Some(_) => placed(&parts.iter().map(|part| pattern(part)).collect::<Vec<_>>().join(".*")),
            None => return,
        };
        self.0.extend(Regex::new(&pattern));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_in_text(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(text))
    }

    /// Looks at the JSON as it is spelled, at its strings, and at JSON within those.
    pub fn is_in(&self, json: Json) -> bool {
        let whole_if_found = |text: &str, _| self.is_in_text(text).then_some(0..text.len()).into_iter().collect();
        self.is_in_text(json.raw()) || !search_json(json, &whole_if_found, 1).is_empty()
    }
}

/// Each piece that the arm can add to a result, with gaps for values.
fn additions(policy: &Policy, arm: &Arm) -> Vec<String> {
    let mut guided = Addition::new(arm);
    for guidance in arm.guidance.iter().filter(|_| arm.channel == Channel::Result).map(|&it| &policy.guidance[it]) {
        let cited = guidance.cites.iter().map(|_| Cleared::gap()).collect();
        guided.advice.push(Filled { policy, guidance, cited }.render(arm));
    }
    let handles = arm.handles.iter().map(|&index| {
        let handles = vec![(policy.values[index].name.as_str(), vec![Cleared::gap()])];
        Addition { handles, ..Addition::new(arm) }.text()
    });
    handles.chain(guided.pieces().iter().map(|piece| piece.text().into())).collect()
}

/// A pattern for `text` under the arm's key in JSON, or beside other text as the arm joins them.
fn as_placed(arm: &Arm, text: &str, form: &str) -> String {
    const BLANK_LINE: &str = r"\s*\n\s*\n\s*";
    let as_member = format!(r#""{}"\s*:[\s\["]*{ANY_SPACE}{form}"#, regex::escape(&arm.field));
    match arm.place {
        Placement::End if text.starts_with(char::is_whitespace) => format!(r"{as_member}|(?m:\S\s+{form}\s*$)"),
        Placement::End => format!(r"{as_member}|(?m:{BLANK_LINE}{form}\s*$)"),
        Placement::Start if text.ends_with(char::is_whitespace) => format!(r"{as_member}|(?m:^\s*{form}\s+\S)"),
        Placement::Start => format!(r"{as_member}|(?m:^\s*{form}{BLANK_LINE})"),
        Placement::Field | Placement::Block => as_member,
    }
}
