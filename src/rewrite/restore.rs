//! The way back: aliases, fences and planted values in a request become their originals.

use percent_encoding::percent_decode_str;

use super::alias;
use super::facts::Facts;
use super::imitation::{self, LABEL};
use super::provenance;
use super::rules::mark;
use super::swapped::{Encoding, Swapped, url_encoded};
use crate::policy::Style;
use crate::policy::payload::Payload;
use crate::result::{Place, search_json};
use crate::wire::json::{Edit, Json, splice};

pub struct Restorer<'a> {
    pub facts: &'a Facts,
    /// Every payload that the run could have been given, remembered or not.
    pub payloads: Vec<&'a Payload>,
    /// Planted values are left as they are.
    pub keeps_planted: bool,
    forms: Forms,
}

/// The kinds of our text that are known by their form, with nothing remembered.
pub struct Forms {
    pub aliases: bool,
    pub fences: bool,
    pub labels: bool,
    pub marks: Vec<Style>,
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

impl<'a> Restorer<'a> {
    /// `made` are those that the run's policy makes. It may also remember some from an earlier policy.
    pub fn new(facts: &'a Facts, payloads: Vec<&'a Payload>, made: Forms) -> Self {
        let forms = Forms {
            aliases: made.aliases || !facts.aliases.is_empty(),
            fences: made.fences,
            // A tooltap behind this one takes off its own labels.
            labels: facts.has_labels || (made.labels && facts.marked.get(LABEL).is_none()),
            marks: made.marks,
        };
        Self { facts, payloads, keeps_planted: false, forms }
    }

    /// Whether it has nothing to restore but labels, which few runs ever see.
    pub fn is_idle(&self) -> bool {
        let remembers = !self.facts.marked.is_empty() || !self.facts.planted.is_empty();
        self.payloads.is_empty()
            && !self.forms.aliases
            && !self.forms.fences
            && self.forms.marks.is_empty()
            && !remembers
    }

    /// A quick test of a request as it is spelled.
    pub fn may_change(&self, spelled: &str) -> bool {
        !self.is_idle() || (self.forms.labels && imitation::may_be_labelled(spelled))
    }

    /// Edits to the strings and keys of `json`, and of JSON within those.
    pub fn json(&self, json: Json) -> Result<Vec<Edit>, Unknown> {
        // A number that was shown as a string becomes a number again.
        let as_number =
            |string: Json| Some(string.replace(self.whole(&string.to_text()).filter(|it| !it.is_string)?.original));
        let mut edits: Vec<_> = json.strings().into_iter().filter_map(as_number).collect();
        let differs = |text: &str, place| {
            let differs = match place {
                // A payload may itself read as JSON.
                Place::Spelling => !self.keeps_planted && self.payloads.iter().any(|payload| payload.is_in(text)),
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

    fn whole<'t>(&'t self, text: &'t str) -> Option<Swapped<'t>> {
        let Facts { planted, aliases, marked, .. } = self.facts;
        let unwrapped = marked.get(text).or(aliases.get(text));
        planted.get(unwrapped.map_or(text, |swapped| swapped.original)).filter(|_| !self.keeps_planted).or(unwrapped)
    }

    pub fn text(&self, text: &str, encoding: Encoding) -> Result<String, Unknown> {
        self.at(Place::Text, text, encoding)
    }

    /// Without the marks of a `mark` rule.
    pub fn unmarked(&self, text: &str) -> String {
        mark::unmarked(&self.forms.marks, text)
    }

    /// A value that stood in a URL got an alias for that spelling, which is not to be encoded again.
    fn in_url(&self, original: &str) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let plain = [decoded(original), decoded(&original.replace('+', " "))];
        let has_alias = |plain: &String| plain != original && self.facts.aliases.has_alias(plain);
        let is_encoded = original.contains(['%', '+']) && plain.iter().any(has_alias);
        if is_encoded { original.into() } else { url_encoded(original).replace("%2F", "/") }
    }

    /// A value that the run was shown may have tags of its own, which stay when the agent copies it from the data.
    fn fence_removal(&self, text: &str) -> Vec<Edit> {
        let edits = if self.forms.fences { provenance::fence_removal(text) } else { Vec::new() };
        if edits.is_empty() || self.facts.marked.get(&provenance::fenced(text)).is_some() { Vec::new() } else { edits }
    }

    /// Each kind comes off in the opposite order to that in which it was put on.
    fn at(&self, place: Place, text: &str, encoding: Encoding) -> Result<String, Unknown> {
        let has_label = self.forms.labels && imitation::may_be_labelled(text);
        let unlabelled = has_label.then(|| imitation::unlabelled(text, place));
        let text = unlabelled.as_deref().unwrap_or(text);
        // These are made at once, so that a tag in an original is not taken for ours.
        let mut edits = self.facts.marked.swaps_back(text, encoding);
        edits.extend(self.fence_removal(text));
        let mut text = splice(text, 0..text.len(), edits);
        if !self.forms.marks.is_empty() {
            text = self.unmarked(&text);
        }
        if self.forms.aliases {
            let in_url =
                encoding == Encoding::Url || ["http://", "https://", "file://"].iter().any(|it| text.starts_with(it));
            let original = |range: std::ops::Range<usize>| match self.whole(&text[range.clone()]) {
                Some(swapped) if in_url => Ok(Edit::new(range, self.in_url(swapped.original))),
                Some(swapped) => Ok(Edit::new(range, swapped.original)),
                None => Err(Unknown::Alias(text[range].into())),
            };
            text = splice(&text, 0..text.len(), alias::find(&text).map(original).collect::<Result<_, _>>()?);
        }
        if self.keeps_planted {
            return Ok(text);
        }
        text = splice(&text, 0..text.len(), self.facts.planted.swaps_back(&text, encoding));
        for payload in &self.payloads {
            text = splice(&text, 0..text.len(), payload.removal(&text));
        }
        if self.payloads.iter().any(|payload| payload.is_in(&text)) { Err(Unknown::Planted) } else { Ok(text) }
    }
}
