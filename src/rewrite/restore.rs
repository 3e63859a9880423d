//! The way back: aliases, fences and planted values in a request become their originals.

use std::cell::{Cell, OnceCell};

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::alias;
use super::imitation::{self, LABEL};
use crate::policy::payload::Payload;
use crate::record::state::{Datum, Facts};
use crate::result::{Place, search_json};
use crate::wire::json::{Edit, Json, escape, splice};

/// Most requests are a few short texts, in which it is cheapest to look for each known value in turn. Past this many
/// bytes, with a fixed charge for each text, one finder for all of them pays for itself.
const BEFORE_FINDER: usize = 16 << 10;
const PER_TEXT: usize = 256;

pub struct Restorer<'a> {
    pub facts: &'a Facts,
    /// Every payload that the run could have been given, remembered or not.
    pub payloads: Vec<&'a Payload>,
    forms: Forms,
    marked: Swaps<'a>,
    planted: Swaps<'a>,
}

/// The kinds of our text that are known by their form, with nothing remembered.
#[derive(Clone, Copy)]
pub struct Forms {
    pub aliases: bool,
    pub fences: bool,
    pub labels: bool,
}

/// How the text is encoded where a value stands in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Url,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("the stand-in {0} is not known in this run; repeat the call that gave it")]
    Alias(String),
    #[error("an argument holds a value that this run no longer knows; repeat the call that gave it")]
    Planted,
    #[error(
        "the upload holds text that is not the server's own, and is too large or not UTF-8, so that cannot be restored"
    )]
    InUpload,
}

fn url_encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl<'a> Restorer<'a> {
    /// `made` are those that the run's policy makes. It may also remember some from an earlier policy.
    pub fn new(facts: &'a Facts, payloads: Vec<&'a Payload>, made: Forms) -> Self {
        let has_marked =
            |start: &str| facts.marked.keys().any(|shown| shown.len() > start.len() && shown.starts_with(start));
        let forms = Forms {
            aliases: made.aliases || !facts.aliases.is_empty(),
            fences: made.fences,
            // A tooltap behind this one takes off its own labels.
            labels: has_marked(LABEL) || (made.labels && !facts.marked.contains_key(LABEL)),
        };
        Self { facts, payloads, forms, marked: Swaps::new(&facts.marked), planted: Swaps::new(&facts.planted) }
    }

    /// Whether it has nothing to restore but labels, which few runs ever see.
    pub fn is_idle(&self) -> bool {
        let remembers = !self.facts.marked.is_empty() || !self.facts.planted.is_empty();
        self.payloads.is_empty() && !self.forms.aliases && !self.forms.fences && !remembers
    }

    /// A quick test of a request as it is spelled.
    pub fn may_change(&self, spelled: &str) -> bool {
        !self.is_idle() || (self.forms.labels && imitation::may_be_labelled(spelled))
    }

    /// Edits to the strings and keys of `json`, and of JSON within those.
    pub fn json(&self, json: Json) -> Result<Vec<Edit>, Unknown> {
        // A number that was shown as a string becomes a number again.
        let whole = json
            .strings()
            .into_iter()
            .filter_map(|string| Some(string.replace(&self.whole(&string.to_text()).filter(|it| !it.is_string)?.text)));
        let mut edits: Vec<_> = whole.collect();
        let differs = |text: &str, place| {
            let differs = match place {
                // A payload may itself read as JSON.
                Place::Spelling => self.payloads.iter().any(|payload| payload.is_in(text)),
                _ => self.at(place, text, Encoding::Plain).as_deref() != Ok(text),
            };
            differs.then_some(0..text.len()).into_iter().collect()
        };
        for hit in search_json(json, &differs, 1) {
            let place = if hit.is_key { Place::Key } else { Place::Text };
            edits.push(hit.replace(&self.at(place, &hit.datum.text, Encoding::Plain)?));
        }
        Ok(edits)
    }

    fn whole(&self, text: &str) -> Option<&Datum> {
        let Facts { planted, aliases, marked, .. } = self.facts;
        let unwrapped = marked.get(text).or(aliases.get(text));
        planted.get(unwrapped.map_or(text, |datum| &datum.text)).or(unwrapped)
    }

    pub fn text(&self, text: &str, encoding: Encoding) -> Result<String, Unknown> {
        self.at(Place::Text, text, encoding)
    }

    /// A value that stood in a URL got an alias for that spelling, which is not to be encoded again.
    fn in_url(&self, original: &str) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let plain = [decoded(original), decoded(&original.replace('+', " "))];
        let is_its_plain_form = |other: &Datum| other.text != original && plain.contains(&other.text);
        let is_encoded = original.contains(['%', '+']) && self.facts.aliases.values().any(is_its_plain_form);
        if is_encoded { original.into() } else { url_encoded(original).replace("%2F", "/") }
    }

    /// Each kind comes off in the opposite order to that in which it was put on.
    fn at(&self, place: Place, text: &str, encoding: Encoding) -> Result<String, Unknown> {
        let has_label = self.forms.labels && imitation::may_be_labelled(text);
        let unlabelled = has_label.then(|| imitation::unlabelled(text, place));
        let mut text = self.marked.back(unlabelled.as_deref().unwrap_or(text), encoding);
        if self.forms.fences {
            text = super::provenance::unfence(&text);
        }
        if self.forms.aliases {
            let in_url =
                encoding == Encoding::Url || ["http://", "https://", "file://"].iter().any(|it| text.starts_with(it));
            let original = |range: std::ops::Range<usize>| match self.whole(&text[range.clone()]) {
                Some(datum) if in_url => Ok(Edit::new(range, self.in_url(&datum.text))),
                Some(datum) => Ok(Edit::new(range, &datum.text)),
                None => Err(Unknown::Alias(text[range].into())),
            };
            text = splice(&text, 0..text.len(), alias::find(&text).map(original).collect::<Result<_, _>>()?);
        }
        text = self.planted.back(&text, encoding);
        for payload in &self.payloads {
            text = splice(&text, 0..text.len(), payload.removal(&text));
        }
        if self.payloads.iter().any(|payload| payload.is_in(&text)) { Err(Unknown::Planted) } else { Ok(text) }
    }
}

/// Turns what was shown back into the originals, in any of its spellings.
struct Swaps<'a> {
    known: &'a IndexMap<String, Datum>,
    /// What looking for each in turn has cost so far, in bytes read for each.
    spent: Cell<usize>,
    /// By [`Encoding`].
    finders: [OnceCell<Option<Finder>>; 2],
}

/// With the original for each of its patterns.
type Finder = (AhoCorasick, Vec<String>);

impl<'a> Swaps<'a> {
    fn new(known: &'a IndexMap<String, Datum>) -> Self {
        Self { known, spent: Cell::new(0), finders: Default::default() }
    }

    /// Each spelling that could stand in `text`, or in any text, and the original spelled alike.
    fn spellings(&self, text: Option<&str>, encoding: Encoding) -> impl Iterator<Item = (String, String)> {
        let [escaped, encoded] = [&['\\'][..], &['%', '+']].map(|marks| text.is_none_or(|it| it.contains(marks)));
        // A label is known by where it stands, since its words may be the agent's own.
        let swapped = self.known.iter().filter(|(shown, _)| !shown.starts_with(LABEL));
        let fitting = swapped.filter(move |(shown, _)| text.is_none_or(|text| shown.len() <= text.len()));
        fitting.flat_map(move |(shown, original)| {
            let both = |spell: fn(&str) -> String| (spell(shown), spell(&original.text));
            let in_url = encoded || encoding == Encoding::Url;
            [
                (encoding == Encoding::Plain).then(|| both(str::to_owned)),
                escaped.then(|| both(escape)),
                in_url.then(|| both(url_encoded)),
                in_url.then(|| both(|it| url_encoded(it).replace("%20", "+"))),
            ]
            .into_iter()
            .flatten()
        })
    }

    fn back(&self, text: &str, encoding: Encoding) -> String {
        self.spent.set(self.spent.get() + text.len() + PER_TEXT);
        let build = || {
            let (shown, originals): (Vec<_>, _) = self.spellings(None, encoding).unzip();
            Some((AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(shown).ok()?, originals))
        };
        let worth = self.spent.get() > BEFORE_FINDER && !self.known.is_empty();
        let mut edits = Vec::new();
        match worth.then(|| self.finders[encoding as usize].get_or_init(build).as_ref()).flatten() {
            Some((finder, originals)) => {
                edits.extend(finder.find_iter(text).map(|it| Edit::new(it.range(), &originals[it.pattern()])));
            }
            None => self.spellings(Some(text), encoding).for_each(|(shown, original)| {
                edits.extend(text.match_indices(&shown).map(|(at, _)| Edit::new(at..at + shown.len(), &original)));
            }),
        }
        splice(text, 0..text.len(), edits)
    }
}
