//! Finds text within the strings of a result, through any JSON that they hold, and says where it stands.

use std::ops::Range;

use regex::Regex;

use super::matches::{Match, Matches};
use super::text::Text;
use crate::wire::json::Json;

/// How many levels of JSON within a string a search goes through.
const MOST_LEVELS: usize = 4;

/// What kind of text a search is looking at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Plain text, or a string of JSON.
    Text,
    Key,
    /// JSON as it is spelled, in which no string had a match.
    Spelling,
}

pub trait Search {
    /// In the order of the text.
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>>;

    /// Rising offsets into spelled JSON, one of which lies within each string that has a match at any level. `None` if it cannot
    /// tell, and every string is then decoded and searched.
    fn clues(&self, _spelled: &str) -> Option<Vec<usize>> {
        None
    }

    /// Whether a match that is all of the string under this key is none after all.
    fn spares(&self, _key: &str, _text: &str) -> bool {
        false
    }

    /// Whether a text with a JSON value on each line is searched as plain text.
    fn takes_json_lines(&self) -> bool {
        false
    }
}

/// A search for lines. A log in JSON Lines has them as any other log has.
pub struct ByLines<F>(pub F);

impl<F: Fn(&str) -> Vec<Range<usize>>> Search for ByLines<F> {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        if place == Place::Text { self.0(text) } else { Vec::new() }
    }

    fn takes_json_lines(&self) -> bool {
        true
    }
}

impl<F: Fn(&str, Place) -> Vec<Range<usize>>> Search for F {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        self(text, place)
    }
}

/// In JSON, a pattern is tried on each string, as it is in `structuredContent`: the copies then agree, and the JSON
/// stays valid. Only a pattern that matches no string is tried on the JSON's own spelling.
impl Search for Regex {
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        if place == Place::Key { Vec::new() } else { self.find_iter(text).map(|found| found.range()).collect() }
    }
}

self_cell::self_cell! {
    /// A string that may hold JSON, and what is yet to be found in it.
    struct Opened<'v> {
        owner: Text<'v>,
        #[not_covariant]
        dependent: Matches,
    }
}

/// `level` is that of the strings of `json`.
pub fn search_json<'v>(json: Json<'v>, search: &'v dyn Search, level: usize) -> Matches<'v> {
    let strings: Box<dyn Iterator<Item = _>> = match search.clues(json.raw()) {
        Some(clues) => Box::new(json.strings_and_keys_at(clues)),
        None => Box::new(json.strings_and_keys()),
    };
    Matches::new(strings.filter_map(move |(string, is_key)| search_string(string, is_key, search, level)).flatten())
}

fn search_string<'v>(string: Json<'v>, is_key: bool, search: &'v dyn Search, level: usize) -> Option<Matches<'v>> {
    let text = string.to_text();
    if !is_key && may_hold_json(&text, level) {
        let mut opened = Opened::new(Text::decoded(string, text), |text| text.search(search, level));
        return Some(Matches::new(std::iter::from_fn(move || opened.with_dependent_mut(|_, matches| matches.next()))));
    }
    let found = search.find(&text, if is_key { Place::Key } else { Place::Text });
    if found.is_empty() || (!is_key && string.key().is_some_and(|key| search.spares(&key.to_text(), &text))) {
        return None;
    }
    let hit = move |range| Match { is_key, ..Match::within(&text, range, level) };
    Some(Matches::located(found.into_iter().filter(|range| !range.is_empty()).map(hit), string))
}

/// A quick test that spares indexing most strings, which are a word or two.
fn may_hold_json(text: &str, level: usize) -> bool {
    let start = text.strip_prefix('\u{feff}').unwrap_or(text).as_bytes().trim_ascii_start();
    level < MOST_LEVELS && matches!(start.first(), Some(b'{' | b'['))
}

impl Text<'_> {
    pub fn search<'v>(&'v self, search: &'v dyn Search, level: usize) -> Matches<'v> {
        if !self.is_decoded() && search.clues(self.string.raw()).is_some_and(|clues| clues.is_empty()) {
            return Matches::none();
        }
        let text = self.text();
        let is_json_lines = || self.roots().nth(1).is_some() && self.roots().all(|root| !root.raw().contains('\n'));
        let is_json = may_hold_json(text, level) && !(search.takes_json_lines() && is_json_lines());
        let roots = move || is_json.then(|| self.roots()).into_iter().flatten();
        let json_end = roots().last().map_or(0, |root| root.span().end);
        let mut in_strings = roots().flat_map(move |root| search_json(root, search, level + 1)).peekable();
        let in_json = match in_strings.peek() {
            None if json_end > 0 => self.search_spelling(search, json_end, level),
            _ => Matches::new(in_strings),
        };
        let in_rest = search.find(&text[json_end..], Place::Text).into_iter();
        let in_rest = in_rest.map(move |it| Match::within(text, json_end + it.start..json_end + it.end, level));
        Matches::located(in_json.chain(in_rest).filter(|hit| !hit.range.is_empty()), self.string)
    }

    /// Searches the text's JSON, which ends at `json_end`, as it is spelled.
    fn search_spelling(&self, search: &dyn Search, json_end: usize, level: usize) -> Matches<'_> {
        let text = self.text();
        let mut strings =
            self.roots().flat_map(Json::strings_and_keys).map(|(it, is_key)| (it.span(), is_key)).peekable();
        let found = search.find(text, Place::Spelling).into_iter().take_while(move |it| it.start < json_end);
        Matches::new(found.map(move |range| {
            while strings.next_if(|(string, is_key)| *is_key || string.end <= range.start).is_some() {}
            let in_string =
                strings.peek().is_some_and(|(string, _)| string.start < range.start && range.end < string.end);
            let mut hit = Match::within(text, range, level + usize::from(in_string));
            hit.datum.is_string = in_string || hit.datum.text.parse::<serde_json::Number>().is_err();
            hit
        }))
    }
}
