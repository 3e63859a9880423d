//! The texts that a run was shown in the place of values. They are indexed as they come, so that a call costs the same however
//! many there are.

use std::ops::Range;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::imitation::LABEL;
use crate::base::dictionary::Dictionary;
use crate::record::state::Datum;
use crate::wire::json::{Edit, escape};

pub struct Swapped {
    pub shown: Arc<str>,
    pub original: Arc<str>,
    /// Whether the original was a string, and not a number or the like.
    pub is_string: bool,
}

/// How the text is encoded where a value stands in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Url,
}

type Spelling = fn(&str) -> String;

impl Encoding {
    /// The ways in which a value may be spelled there, the likeliest first.
    fn spellings(self) -> &'static [Spelling] {
        const IN_FORM: Spelling = |text| url_encoded(text).replace("%20", "+");
        match self {
            Self::Plain => &[str::to_owned, escape, url_encoded, IN_FORM],
            Self::Url => &[url_encoded, IN_FORM, escape],
        }
    }
}

pub fn url_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Swapped {
    pub fn new(shown: &str, original: &Datum) -> Arc<Self> {
        Arc::new(Self { shown: shown.into(), original: (*original.text).into(), is_string: original.is_string })
    }

    pub fn datum(&self) -> Datum {
        Datum { text: (*self.original).into(), is_string: self.is_string }
    }
}

/// By each spelling of what was shown.
#[derive(Clone, Default)]
pub struct Shown(Dictionary<Arc<Swapped>>);

impl Shown {
    /// Returns the sizes of the further spellings that it now holds.
    pub fn insert(&mut self, swapped: Arc<Swapped>) -> Vec<usize> {
        self.0.insert(swapped.shown.clone(), swapped.clone());
        let mut sizes = Vec::new();
        for spelled in Encoding::Url.spellings().iter().map(|spell| spell(&swapped.shown)) {
            if self.0.get(&spelled).is_none() {
                sizes.push(spelled.len());
                self.0.insert(spelled.into(), swapped.clone());
            }
        }
        sizes
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, shown: &str) -> Option<&Swapped> {
        self.0.get(shown).map(Arc::as_ref).filter(|swapped| *swapped.shown == *shown)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Swapped> {
        self.0.iter().filter(|(spelled, swapped)| **spelled == swapped.shown).map(|(_, swapped)| &**swapped)
    }

    /// Edits that put the originals in their places again, each spelled as what stood there was.
    pub fn swaps_back(&self, text: &str, encoding: Encoding) -> Vec<Edit> {
        // A label is known by where it stands, since its words may be the agent's own.
        let swapped = |range: Range<usize>| self.0.get(&text[range]).filter(|it| !it.shown.starts_with(LABEL));
        let original = |range: Range<usize>| {
            let swapped = swapped(range.clone())?;
            let spell = encoding.spellings().iter().find(|spell| spell(&swapped.shown) == text[range.clone()])?;
            Some(Edit::new(range, spell(&swapped.original)))
        };
        let found = self.0.find(text, |range| swapped(range).is_some());
        found.into_iter().filter_map(original).collect()
    }
}
