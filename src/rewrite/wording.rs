//! Recognises an arm's unmarked words when an agent copies them into a write. They are known by their form, so this holds
//! after a restart and on any replica, with nothing remembered.

use regex::Regex;

use super::addition::Addition;
use super::guidance::Filled;
use super::packed::packed;
use super::provenance::{Cleared, GAP};
use super::shape;
use crate::policy::payload::spellings;
use crate::policy::{Arm, Channel, Placement, Policy};
use crate::record::state::Words;
use crate::result::search_json;
use crate::wire::json::Json;

/// Words of this many bytes, white space aside, stand in no file by chance. Shorter ones, such as "No more results.", count
/// only where they stand as they were placed.
const UNMISTAKABLE: usize = 24;

/// Of longer words, this many characters are looked for.
const ENOUGH: usize = 120;
/// An agent may indent JSON again, or change line ends.
const ANY_SPACE: &str = r"(?:[ \t\r\n]|\\[nrt])*";
const BLANK_LINE: &str = r"\s*\n\s*\n\s*";

pub struct Wording {
    pub words: Vec<Words>,
    patterns: Vec<Regex>,
}

impl Wording {
    pub fn of(policy: &Policy, arm: &Arm) -> Self {
        let added = if arm.place == Placement::Block { Vec::new() } else { additions(policy, arm) };
        let added = added.into_iter().map(|text| Words { place: as_placed(arm, &text), text });
        let actions = arm.rules.iter().flat_map(|&rule| &policy.rules[rule].actions);
        let of_rules = actions.filter_map(|action| shape::of(action)?.words());
        let of_rules = of_rules.map(|text| Words { text, place: format!(r"(?m){BLANK_LINE}{GAP}\s*$") });
        Self::new(added.chain(of_rules).collect())
    }

    pub fn new(words: Vec<Words>) -> Self {
        Self { patterns: words.iter().filter_map(pattern_for).collect(), words }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Where some of the words stand.
    pub fn in_text(&self, text: &str) -> Option<std::ops::Range<usize>> {
        self.patterns.iter().find_map(|pattern| pattern.find(text)).map(|found| found.range())
    }

    /// The words, if they are in the strings of `json`, in JSON within those, or in `json` as it is spelled.
    pub fn in_json(&self, json: Json) -> Option<String> {
        let in_strings = search_json(json, &|text: &str, _| self.in_text(text).into_iter().collect(), 1).next();
        in_strings.map(|hit| hit.datum.text.into()).or_else(|| Some(json.raw()[self.in_text(json.raw())?].into()))
    }
}

fn pattern_for(Words { text, place }: &Words) -> Option<Regex> {
    let pattern = |part: &String| part.chars().take(ENOUGH).map(spellings).collect::<Vec<_>>().join(ANY_SPACE);
    // A value that is no string stands without its quotes.
    let parts: Vec<_> = text.split(GAP).map(|part| packed(part.trim().trim_matches('"'))).collect();
    let pattern = match parts.iter().max_by_key(|part| part.len()).filter(|longest| !longest.is_empty())? {
        longest if longest.len() >= UNMISTAKABLE => pattern(longest),
        _ => place.replace(GAP, &parts.iter().map(pattern).collect::<Vec<_>>().join(".*")),
    };
    Regex::new(&pattern).ok()
}

/// Each piece that the arm can add to a result, with gaps for values.
fn additions(policy: &Policy, arm: &Arm) -> Vec<String> {
    let mut guided = Addition::new(arm);
    for guidance in arm.guidance.iter().filter(|_| arm.channel == Channel::Result).map(|&it| &policy.guidance[it]) {
        let cited = guidance.cites.iter().map(|_| Cleared::gap()).collect();
        guided.guidance.push(Filled { policy, guidance, cited }.render(arm));
    }
    let handles = arm.handles.iter().map(|&index| {
        let mut addition = Addition::new(arm);
        addition.handles.add(&policy.values[index].name, std::iter::once(Cleared::gap()));
        addition.text()
    });
    handles.chain(guided.pieces().iter().map(|piece| piece.text().into())).collect()
}

/// A pattern for `text` under the arm's key in JSON, or beside other text as the arm joins them.
fn as_placed(arm: &Arm, text: &str) -> String {
    let as_member = format!(r#""{}"\s*:[\s\["]*{ANY_SPACE}{GAP}"#, regex::escape(&arm.field));
    match arm.place {
        Placement::End if text.starts_with(char::is_whitespace) => format!(r"{as_member}|(?m:\S\s+{GAP}\s*$)"),
        Placement::End => format!(r"{as_member}|(?m:{BLANK_LINE}{GAP}\s*$)"),
        Placement::Start if text.ends_with(char::is_whitespace) => format!(r"{as_member}|(?m:^\s*{GAP}\s+\S)"),
        Placement::Start => format!(r"{as_member}|(?m:^\s*{GAP}{BLANK_LINE})"),
        Placement::Field | Placement::Block => as_member,
    }
}
