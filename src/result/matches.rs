//! Places in a result, found one by one. A result of tiny values has millions, and each takes many times its own size.

use std::cmp::Reverse;
use std::ops::Range;

use crate::record::state::Datum;
use crate::wire::json::{Edit, Json, escape, quote};

/// A value, and where it stands.
pub struct Match {
    pub datum: Datum,
    /// Within the quotes, for a string.
    pub range: Range<usize>,
    pub is_key: bool,
    /// Tells apart the matches of searches that are merged.
    pub tag: usize,
    /// How many strings the range lies within.
    levels: usize,
}

impl Match {
    pub(super) fn of(json: Json, level: usize) -> Self {
        let (datum, span) = (Datum::of(json), json.span());
        let quotes = usize::from(datum.is_string);
        Self { datum, range: span.start + quotes..span.end - quotes, is_key: false, tag: 0, levels: level + quotes }
    }

    pub(super) fn within(text: &str, range: Range<usize>, levels: usize) -> Self {
        Self { datum: Datum::string(&text[range.clone()]), range, is_key: false, tag: 0, levels }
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

/// Matches in the order of the text. Of two that start together, the longer comes first.
#[must_use]
pub struct Matches<'v>(Box<dyn Iterator<Item = Match> + 'v>);

impl Iterator for Matches<'_> {
    type Item = Match;

    fn next(&mut self) -> Option<Match> {
        self.0.next()
    }
}

impl<'v> Matches<'v> {
    pub fn new(in_order: impl Iterator<Item = Match> + 'v) -> Self {
        Self(Box::new(in_order))
    }

    pub fn none() -> Self {
        Self::new(std::iter::empty())
    }

    pub fn only(self, wanted: impl FnMut(&Match) -> bool + 'v) -> Self {
        Self::new(self.filter(wanted))
    }

    pub fn tagged(self, tag: usize) -> Self {
        Self::new(self.map(move |hit| Match { tag, ..hit }))
    }

    /// Those of both. Where they are equal, one of these comes first.
    pub fn merged(self, others: Self) -> Self {
        let rank = |hit: &Match| (hit.range.start, Reverse(hit.range.end));
        let (mut these, mut others) = (self.peekable(), others.peekable());
        Self::new(std::iter::from_fn(move || {
            others.next_if(|other| these.peek().is_none_or(|this| rank(other) < rank(this))).or_else(|| these.next())
        }))
    }

    /// Turns matches in the text of `string` into matches in the text that it stands in.
    pub(super) fn located(self, string: Json<'v>) -> Self {
        let mut locator = string.locator();
        Self::new(self.map(move |hit| Match { range: locator.range(hit.range.clone()), ..hit }))
    }
}
