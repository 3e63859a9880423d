//! Finds text within the strings of a result, through any JSON that they hold, and says where it stands.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use regex::Regex;

use crate::record::state::Datum;
use crate::wire::json::{Edit, Json, Tape, escape, quote};

/// How many levels of JSON within a string a search goes through.
const MOST_LEVELS: usize = 4;

/// A string of the result, decoded and indexed only when a treatment looks inside.
pub struct Text<'a> {
    pub string: Json<'a>,
    decoded: OnceCell<Cow<'a, str>>,
    tape: OnceCell<Tape>,
}

/// A value, and where it stands.
pub struct Match {
    pub datum: Datum,
    /// Within the quotes, for a string.
    pub range: Range<usize>,
    pub is_key: bool,
    /// How many strings the range lies within.
    levels: usize,
}

/// What of a pattern's match counts.
#[derive(Clone, Copy)]
pub enum Part {
    Whole,
    FirstGroup,
}

/// What kind of text a search is looking at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Plain text, or a string of JSON.
    Text,
    Key,
    /// JSON as it is spelled, in which no string had a match.
    Spelling,
}

pub type Search<'s> = &'s dyn Fn(&str, Place) -> Vec<Range<usize>>;

/// In JSON, a pattern is tried on each string, as it is in `structuredContent`: the copies then agree, and the JSON
/// stays valid. Only a pattern that matches no string is tried on the JSON's own spelling.
pub fn by_pattern(pattern: &Regex, part: Part) -> impl Fn(&str, Place) -> Vec<Range<usize>> {
    move |text, place| match part {
        _ if place == Place::Key => Vec::new(),
        Part::FirstGroup if pattern.captures_len() > 1 => {
            pattern.captures_iter(text).filter_map(|it| Some(it.get(1)?.range())).collect()
        }
        _ => pattern.find_iter(text).map(|found| found.range()).collect(),
    }
}

/// `level` is that of the strings of `json`.
pub fn search_json(json: Json, search: Search, level: usize) -> Vec<Match> {
    let (mut matches, mut in_keys) = (Vec::new(), Vec::new());
    for (string, is_key) in json.strings_and_keys() {
        let text = string.to_text();
        if !is_key && may_hold_json(&text, level) {
            matches.extend(Text { string, decoded: text.into(), tape: OnceCell::new() }.search(search, level));
            continue;
        }
        let found = search(&text, if is_key { Place::Key } else { Place::Text });
        if !found.is_empty() {
            let found = found.into_iter().filter(|range| !range.is_empty());
            let mut found: Vec<_> = found.map(|range| Match { is_key, ..Match::within(&text, range, level) }).collect();
            string.locate(found.iter_mut().map(|hit| &mut hit.range));
            (if is_key { &mut in_keys } else { &mut matches }).extend(found);
        }
    }
    matches.extend(in_keys);
    matches
}

/// A quick test that spares indexing most strings, which are a word or two.
fn may_hold_json(text: &str, level: usize) -> bool {
    let start = text.strip_prefix('\u{feff}').unwrap_or(text).as_bytes().trim_ascii_start();
    level < MOST_LEVELS && matches!(start.first(), Some(b'{' | b'['))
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

    /// What follows that JSON, or all of a text that opens with none.
    pub fn rest(&self) -> &str {
        &self.text()[self.roots().last().map_or(0, |root| root.span().end)..]
    }

    /// Edits to the JSON that the text holds, as edits to the result.
    pub fn edit_json(&self, edit: impl FnMut(Json) -> Vec<Edit>) -> Vec<Edit> {
        self.string.lift(self.roots().flat_map(edit).collect())
    }

    pub fn search(&self, search: Search, level: usize) -> Vec<Match> {
        let text = self.text();
        let roots: Vec<_> = if may_hold_json(text, level) { self.roots().collect() } else { Vec::new() };
        let mut matches: Vec<_> = roots.iter().flat_map(|root| search_json(*root, search, level + 1)).collect();
        let json_end = roots.last().map_or(0, |root| root.span().end);
        if matches.is_empty() && json_end > 0 {
            let found: Vec<_> = search(text, Place::Spelling).into_iter().filter(|it| it.start < json_end).collect();
            let strings: Vec<_> =
                roots.iter().filter(|_| !found.is_empty()).flat_map(|root| root.strings()).map(Json::span).collect();
            matches.extend(found.into_iter().map(|range| {
                let around = strings[..strings.partition_point(|it| it.start < range.start)].last();
                let in_string = around.is_some_and(|string| range.end < string.end);
                let mut hit = Match::within(text, range, level + usize::from(in_string));
                hit.datum.is_string = in_string || hit.datum.text.parse::<serde_json::Number>().is_err();
                hit
            }));
        }
        let rest = search(&text[json_end..], Place::Text).into_iter();
        matches.extend(rest.map(|range| Match::within(text, json_end + range.start..json_end + range.end, level)));
        matches.retain(|hit| !hit.range.is_empty());
        if !matches.is_empty() {
            self.string.locate(matches.iter_mut().map(|hit| &mut hit.range));
        }
        matches
    }
}

impl Match {
    pub(super) fn of(json: Json, level: usize) -> Self {
        let (datum, span) = (Datum::of(json), json.span());
        let quotes = usize::from(datum.is_string);
        Self { datum, range: span.start + quotes..span.end - quotes, is_key: false, levels: level + quotes }
    }

    fn within(text: &str, range: Range<usize>, levels: usize) -> Self {
        Self { datum: Datum::string(&text[range.clone()]), range, is_key: false, levels }
    }

    /// Puts text here, escaped for every string that it lies within. A number becomes a string.
    pub fn replace(&self, text: &str) -> Edit {
        let text = if self.datum.is_string { text.to_owned() } else { quote(text) };
        Edit::new(self.range.clone(), (0..self.levels).fold(text, |text, _| escape(&text)))
    }

    pub fn remove(&self) -> Edit {
        Edit::new(self.range.clone(), "")
    }
}
