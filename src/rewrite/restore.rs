//! The way back: aliases, fences and planted values in a request become their originals.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::alias;
use super::copies::{Place, search_json};
use crate::policy::payload::Payload;
use crate::record::state::{Datum, Facts};
use crate::wire::json::{Edit, Json, escape, splice};

pub struct Restorer<'a> {
    pub facts: &'a Facts,
    /// Every payload that the run could have been given, remembered or not.
    pub payloads: Vec<&'a Payload>,
    /// Whether any arm makes aliases.
    pub aliases: bool,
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
}

fn url_encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Restorer<'_> {
    pub fn is_idle(&self) -> bool {
        self.payloads.is_empty() && !self.aliases && self.facts.marked.is_empty()
    }

    /// Edits to the strings and keys of `json`, and of JSON within those.
    pub fn json(&self, json: Json) -> Result<Vec<Edit>, Unknown> {
        // A number that was shown as a string becomes a number again.
        let whole = json
            .strings()
            .into_iter()
            .filter_map(|string| Some(string.replace(&self.whole(&string.to_text()).filter(|it| !it.is_string)?.text)));
        let mut edits: Vec<_> = whole.collect();
        let differs = |text: &str, place| match place != Place::Spelling
            && self.text(text, Encoding::Plain).as_deref() != Ok(text)
        {
            true => std::iter::once(0..text.len()).collect(),
            false => Vec::new(),
        };
        for spot in search_json(json, &differs, 1) {
            edits.push(spot.replace(&self.text(&spot.datum.text, Encoding::Plain)?));
        }
        Ok(edits)
    }

    fn whole(&self, text: &str) -> Option<&Datum> {
        let Facts { planted, aliases, marked, .. } = self.facts;
        let unwrapped = marked.get(text).or(aliases.get(text));
        planted.get(unwrapped.map_or(text, |datum| &datum.text)).or(unwrapped)
    }

    /// A fence or an alias may stand for a planted value, so those come off first.
    pub fn text(&self, text: &str, encoding: Encoding) -> Result<String, Unknown> {
        let mut text = swap_back(text, &self.facts.marked, encoding);
        if self.aliases {
            let in_url = encoding == Encoding::Url
                || text.starts_with("http://")
                || text.starts_with("https://")
                || text.starts_with("file://");
            let original = |range: std::ops::Range<usize>| match self.whole(&text[range.clone()]) {
                Some(datum) if in_url => Ok(Edit::new(range, url_encoded(&datum.text).replace("%2F", "/"))),
                Some(datum) => Ok(Edit::new(range, &datum.text)),
                None => Err(Unknown::Alias(text[range].into())),
            };
            text = splice(&text, 0..text.len(), alias::find(&text).map(original).collect::<Result<_, _>>()?);
        }
        text = swap_back(&text, &self.facts.planted, encoding);
        for payload in &self.payloads {
            text = splice(&text, 0..text.len(), payload.removal(&text));
        }
        if self.payloads.iter().any(|payload| payload.is_in(&text)) { Err(Unknown::Planted) } else { Ok(text) }
    }
}

fn swap_back(text: &str, known: &indexmap::IndexMap<String, Datum>, encoding: Encoding) -> String {
    let mut edits = Vec::new();
    let mut swap = |shown: &str, original: &str| {
        edits.extend(text.match_indices(shown).map(|(at, _)| Edit::new(at..at + shown.len(), original)));
    };
    for (shown, original) in known.iter().filter(|(shown, _)| shown.len() <= text.len()) {
        if encoding == Encoding::Plain {
            swap(shown, &original.text);
        }
        if text.contains('\\') {
            swap(&escape(shown), &escape(&original.text));
        }
        if text.contains(['%', '+']) || encoding == Encoding::Url {
            let (shown, original) = (url_encoded(shown), url_encoded(&original.text));
            swap(&shown, &original);
            swap(&shown.replace("%20", "+"), &original.replace("%20", "+"));
        }
    }
    splice(text, 0..text.len(), edits)
}
