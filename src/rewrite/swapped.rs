//! The texts that a run was shown in the place of values. They are indexed as they come, so that a call costs the same however
//! many there are.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::imitation::LABEL;
use crate::base::dictionary::Dictionary;
use crate::base::rows::{Row, RowNumber};
use crate::record::state::{Datum, Fact, Swap};
use crate::wire::json::{Edit, escape};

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

impl<'a> Swapped<'a> {
    pub fn new(shown: &'a str, original: &'a Datum) -> Self {
        Self { shown, original: &original.text, is_string: original.is_string }
    }

    pub fn fact(self, swap: Swap) -> Fact {
        let original = Datum { text: self.original.into(), is_string: self.is_string };
        Fact::Swapped { swap, shown: self.shown.into(), original }
    }
}

/// By each spelling of what was shown.
#[derive(Clone, Default)]
pub struct Shown(Dictionary<Form>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// The row's meaning is the original.
    AsShown {
        is_string: bool,
    },
    SpellingOf(RowNumber),
}

fn as_shown(row: Row<'_, Form>) -> Option<Swapped<'_>> {
    let Form::AsShown { is_string } = row.note else { return None };
    Some(Swapped { shown: row.word, original: row.meaning, is_string })
}

impl Shown {
    /// Returns the sizes of the further spellings that it now holds.
    pub fn insert(&mut self, Swapped { shown, original, is_string }: Swapped) -> Vec<usize> {
        let number = self.0.insert(Row::new(shown, original, Form::AsShown { is_string }));
        let mut sizes = Vec::new();
        for spelled in Encoding::Url.spellings().iter().map(|spell| spell(shown)) {
            if self.0.get(&spelled).is_none() {
                sizes.push(spelled.len());
                self.0.insert(Row::new(&spelled, "", Form::SpellingOf(number)));
            }
        }
        sizes
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, shown: &str) -> Option<Swapped<'_>> {
        as_shown(self.0.get(shown)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = Swapped<'_>> {
        self.0.starting_at(0).filter_map(as_shown)
    }

    fn spelled_by<'a>(&'a self, row: Row<'a, Form>) -> Option<Swapped<'a>> {
        as_shown(if let Form::SpellingOf(number) = row.note { self.0.row(number)? } else { row })
    }

    /// Edits that put the originals in their places again, each spelled as what stood there was.
    pub fn swaps_back(&self, text: &str, encoding: Encoding) -> Vec<Edit> {
        // A label is known by where it stands, since its words may be the agent's own.
        let is_no_label = |row: Row<Form>| self.spelled_by(row).is_some_and(|it| !it.shown.starts_with(LABEL));
        let original = |range: Range<usize>| {
            let found = &text[range.clone()];
            let swapped = self.spelled_by(self.0.get(found)?)?;
            let spell = encoding.spellings().iter().find(|spell| spell(swapped.shown) == found)?;
            Some(Edit::new(range, spell(swapped.original)))
        };
        self.0.find(text, |_| true, is_no_label).into_iter().filter_map(original).collect()
    }
}
