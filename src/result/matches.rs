//! Places in a result, found one by one. A result of tiny values has millions, and each takes many times its own size.

use std::cmp::Reverse;
use std::ops::Range;

use crate::record::state::Datum;
use crate::wire::json::{Doc, Edit, Json, MOST_ADDED, escape, growth, quote};

/// A value, and where it stands.
pub struct Match {
    pub datum: Datum,
    /// Within the quotes, for a string.
    pub range: Range<usize>,
    pub is_key: bool,
    /// Tells apart the matches of searches that are merged.
    pub tag: usize,
    /// How many strings the range lies within.
    pub(super) levels: usize,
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

    /// The part of it that follows an `earlier` match, if that ends within it.
    fn text_after(&self, earlier: &Self, root: Json) -> Option<String> {
        let is_alike = self.datum.is_string && earlier.datum.is_string && self.levels == earlier.levels;
        let start = root.span().start;
        let spelled = root.raw().get(earlier.range.end - start..self.range.end - start).filter(|_| is_alike)?;
        let decode = |text: String, _| Some(Doc::parse(format!("\"{text}\"")).ok()?.root().to_text().into_owned());
        (!spelled.is_empty()).then(|| (0..self.levels).try_fold(spelled.into(), decode))?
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

    /// Where matches overlap in a string of `root`, the first takes in the rest of the others.
    pub fn united(self, root: Json<'v>) -> Self {
        let mut rest = self.peekable();
        Self::new(std::iter::from_fn(move || {
            let (mut first, mut more) = (rest.next()?, String::new());
            while let Some(other) = rest.next_if(|other| other.range.start < first.range.end) {
                if let Some(end) = other.text_after(&first, root) {
                    more += &end;
                    first.range.end = other.range.end;
                }
            }
            if !more.is_empty() {
                first.datum.text = [&first.datum.text, &*more].concat().into();
            }
            Some(first)
        }))
    }

    /// Turns matches in the text of `string` into matches in the text that it stands in.
    pub(super) fn located(hits: impl Iterator<Item = Match> + 'v, string: Json<'v>) -> Self {
        let mut locator = string.locator();
        Self::new(hits.map(move |hit| Match { range: locator.range(hit.range.clone()), ..hit }))
    }

    /// Makes the edit that `edit` gives for each match within `root`, unless it lies within an earlier one. An edit takes many times the memory
    /// of a tiny value, so very many are joined into one. No other edit of their change may therefore fall among them.
    pub fn edit_each(mut self, root: Json, mut edit: impl FnMut(Match) -> Option<Edit>) -> Vec<Edit> {
        const BYTES_AN_EDIT: usize = 128;
        const FEW: usize = 16;
        let (mut changed_to, mut added) = (0, 0);
        let mut all = std::iter::from_fn(|| {
            // Edits that add so much will be refused, so the rest need not take memory.
            let hits = self.by_ref().take_while(|_| added <= MOST_ADDED);
            let next = hits.filter(|hit| hit.range.start >= changed_to).find_map(&mut edit)?;
            (changed_to, added) = (next.range.end, added + next.growth());
            Some(next)
        });
        let most_apart = FEW + root.raw().len() / BYTES_AN_EDIT;
        let first: Vec<_> = all.by_ref().take(most_apart).collect();
        if first.len() < most_apart { first } else { vec![joined(root, first, all)] }
    }
}

/// One edit to `root` that does what these do.
fn joined(root: Json, first: Vec<Edit>, rest: impl Iterator<Item = Edit>) -> Edit {
    let (spelled, offset) = (root.raw(), root.span().start);
    let (start, sampled_to) = (first[0].range.start, first[first.len() - 1].range.end);
    // It has room for all of `root` if the edits go on as they began, since growing would copy it.
    let added = growth(&first).max(0) as usize;
    let expected = added.saturating_mul(spelled.len() / (sampled_to - start).max(1) + 1).min(MOST_ADDED as usize);
    let mut joined = Edit::insert(start, String::with_capacity(spelled.len() + expected));
    for edit in first.into_iter().chain(rest) {
        joined.with.extend([&spelled[joined.range.end - offset..edit.range.start - offset], &edit.with]);
        joined.range.end = edit.range.end;
    }
    joined
}
