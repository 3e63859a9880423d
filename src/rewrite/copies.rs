//! A result's two copies, text and `structuredContent`, searched as one. Hosts differ on which they show the model,
//! so a treatment that missed either would measure nothing in half of them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use regex::Regex;

use crate::policy::Pick;
use crate::wire::json::{Edit, Json, Kind, Tape, escape, quote};
use crate::wire::mcp;

/// How many levels of JSON within a string a pattern is followed through.
const MOST_LEVELS: usize = 3;

pub struct Copies<'a> {
    pub result: Json<'a>,
    pub texts: Vec<Text<'a>>,
    pub structured: Option<Json<'a>>,
}

/// A string of the result, decoded and indexed only when a treatment looks inside.
pub struct Text<'a> {
    pub string: Json<'a>,
    decoded: OnceCell<Cow<'a, str>>,
    tape: OnceCell<Tape>,
}

/// A value found in a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Datum {
    /// A string's text, or any other value's spelling.
    pub text: String,
    pub is_string: bool,
}

/// A value, and where it stands.
pub struct Spot {
    pub datum: Datum,
    /// Within the quotes, for a string.
    pub range: Range<usize>,
    /// How many strings the range lies within.
    levels: usize,
}

/// What of a pattern's match counts.
#[derive(Clone, Copy)]
pub enum Part {
    Whole,
    FirstGroup,
}

impl<'a> Copies<'a> {
    pub fn new(result: Json<'a>) -> Self {
        let blocks = result.get("content").into_iter().flat_map(Json::items);
        let texts = blocks.filter_map(mcp::block_text).map(Text::new).collect();
        Self { result, texts, structured: result.get(mcp::STRUCTURED).filter(|json| json.kind() != Kind::Null) }
    }

    /// The strings of `structuredContent` that repeat a text block. SDKs wrap a tool's text so: `{"result": "..."}`.
    pub fn mirrors(&self) -> Vec<Text<'a>> {
        let members = self.structured.into_iter().flat_map(|json| json.values().chain([json]));
        let strings = members.flat_map(|json| json.items().chain([json])).filter(|json| json.kind() == Kind::String);
        let texts: std::collections::HashSet<_> = self.texts.iter().map(Text::text).collect();
        strings.map(Text::new).filter(|string| texts.contains(string.text())).collect()
    }

    /// What `pick` finds, those of `structuredContent` first.
    pub fn read(&self, pick: &Pick) -> Vec<Datum> {
        match pick {
            Pick::Path(path) => {
                let roots = self.structured.into_iter().chain(self.texts.iter().flat_map(Text::roots));
                roots.flat_map(|root| path.find(root)).map(Datum::of).collect()
            }
            Pick::Pattern(pattern) => {
                self.matches(pattern, Part::FirstGroup).into_iter().map(|spot| spot.datum).collect()
            }
        }
    }

    /// Where a pattern matches, in every string of `structuredContent` and then in the text.
    pub fn matches(&self, pattern: &Regex, part: Part) -> Vec<Spot> {
        let strings = self.structured.into_iter().flat_map(Json::strings);
        let mut spots: Vec<_> = strings.flat_map(|string| Text::new(string).matches(pattern, part, 1)).collect();
        spots.extend(self.texts.iter().flat_map(|text| text.matches(pattern, part, 1)));
        spots
    }
}

impl<'a> Text<'a> {
    pub fn new(string: Json<'a>) -> Self {
        Self { string, decoded: OnceCell::new(), tape: OnceCell::new() }
    }

    pub fn text(&self) -> &str {
        self.decoded.get_or_init(|| self.string.to_text())
    }

    /// The JSON that the text holds.
    pub fn roots(&self) -> impl Iterator<Item = Json<'_>> {
        self.tape.get_or_init(|| Tape::leading(self.text())).roots(self.text())
    }

    /// Edits to the JSON that the text holds, as edits to the result.
    pub fn edit_json(&self, edit: impl FnMut(Json) -> Vec<Edit>) -> Vec<Edit> {
        self.string.lift(self.roots().flat_map(edit).collect())
    }

    /// In JSON, a pattern is tried on each string, as it is in `structuredContent`: the copies then agree, and the
    /// JSON stays valid. Only a pattern that matches no string is tried on the JSON's own spelling.
    pub fn matches(&self, pattern: &Regex, part: Part, level: usize) -> Vec<Spot> {
        let (mut spots, mut json_end) = (Vec::new(), 0);
        for root in self.roots().filter(|_| level < MOST_LEVELS) {
            spots.extend(
                root.strings().into_iter().flat_map(|string| Text::new(string).matches(pattern, part, level + 1)),
            );
            json_end = root.span().end;
        }
        let from = if spots.is_empty() { 0 } else { json_end };
        let text = &self.text()[from..];
        let ranges: Vec<_> = match part {
            Part::FirstGroup if pattern.captures_len() > 1 => {
                pattern.captures_iter(text).filter_map(|found| Some(found.get(1)?.range())).collect()
            }
            _ => pattern.find_iter(text).map(|found| found.range()).collect(),
        };
        spots.extend(ranges.into_iter().filter(|range| !range.is_empty()).map(|range| Spot {
            datum: Datum::string(&text[range.clone()]),
            range: from + range.start..from + range.end,
            levels: level,
        }));
        self.string.locate(spots.iter_mut().map(|spot| &mut spot.range));
        spots
    }
}

impl Datum {
    pub fn of(json: Json) -> Self {
        Self { text: json.to_text().into_owned(), is_string: json.kind() == Kind::String }
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_string: true }
    }

    pub fn spelled(&self) -> String {
        if self.is_string { quote(&self.text) } else { self.text.clone() }
    }

    /// Servers say "no next page" with null or an empty string as often as by leaving the field out.
    pub fn is_absent(&self) -> bool {
        self.text == if self.is_string { "" } else { "null" }
    }
}

impl Spot {
    pub fn replace(&self, text: &str) -> Edit {
        Edit::new(self.range.clone(), (0..self.levels).fold(text.to_owned(), |text, _| escape(&text)))
    }
}
