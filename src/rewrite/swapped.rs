//! A text that stands in the place of a value, and the ways in which an agent may spell it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::record::state::{Datum, Fact, Swap};
use crate::wire::json::escape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Swapped<'a> {
    pub shown: &'a str,
    pub original: &'a str,
    /// Whether the original was a string, and not a number or the like.
    pub is_string: bool,
}

/// How the text is encoded where a value stands in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Url,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    AsItIs,
    InJson,
    InUrl,
    InForm,
}

impl Encoding {
    /// The ways in which a value may be spelled there, the likeliest first.
    pub(super) fn spellings(self) -> &'static [Spelling] {
        match self {
            Self::Plain => &[Spelling::AsItIs, Spelling::InJson, Spelling::InUrl, Spelling::InForm],
            Self::Url => &[Spelling::InUrl, Spelling::InForm, Spelling::InJson],
        }
    }
}

impl Spelling {
    pub fn of(self, text: &str) -> String {
        match self {
            Self::AsItIs => text.into(),
            Self::InJson => escape(text),
            Self::InUrl => url_encoded(text),
            Self::InForm => url_encoded(text).replace("%20", "+"),
        }
    }
}

pub fn url_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl<'a> Swapped<'a> {
    pub fn new(shown: &'a str, original: &'a Datum) -> Self {
        Self { shown, original: &original.text, is_string: original.is_string }
    }

    pub fn fact(self, swap: Swap) -> Fact {
        let original = Datum { text: self.original.into(), is_string: self.is_string };
        Fact::Swapped { swap, shown: self.shown.into(), original }
    }
}
