//! Opaque stand-ins for `content` values. An alias is known by its form, so one that a run has forgotten is refused,
//! never forwarded.

use std::cmp::Reverse;
use std::ops::Range;

use super::respelled::{Form, Respelled};
use super::substitute::{is_servers_word, replaced};
use super::swapped::Swapped;
use crate::base::hash_index::{HashIndex, hash_of};
use crate::base::rows::{Row, RowNumber};
use crate::record::redact::Redactor;
use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Place, Search};

const PREFIX: &str = "tt_";
/// Hexadecimal digits: keyed by the run and the value, and then a check of those.
const KEYED: usize = 10;
const CHECK: usize = 2;
/// A shorter value in another letter case is as likely to be a word of the text.
const LEAST_IN_OTHER_CASE: usize = 12;

/// The values that have an alias in one run.
#[derive(Clone, Default)]
pub struct Aliased {
    /// A value's meaning is its alias.
    values: Respelled,
    by_alias: HashIndex,
}

fn swapped(row: Row<'_, Form>) -> Swapped<'_> {
    Swapped { shown: row.meaning, original: row.word, is_string: row.note.is_string }
}

impl Aliased {
    pub fn insert(&mut self, Swapped { shown, original, is_string }: Swapped) {
        self.by_alias.insert(hash_of(shown), self.values.insert(original, shown, is_string));
    }

    pub fn is_empty(&self) -> bool {
        self.by_alias.is_empty()
    }

    pub fn get(&self, alias: &str) -> Option<Swapped<'_>> {
        let rows = self.by_alias.get(hash_of(alias)).filter_map(|number| self.values.forms.row(number));
        rows.map(swapped).find(|it| it.shown == alias)
    }

    pub fn alias_of(&self, value: &str) -> Option<&str> {
        self.values.get_exact(value).map(|row| row.meaning)
    }

    /// `text` with an alias for each value that stands in it just as it is.
    pub fn hide(&self, text: &str) -> String {
        replaced(text, self.values.find_exact(text, Place::Text), |value| self.alias_of(value))
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts_starting_at(0)
    }

    fn facts_starting_at(&self, number: RowNumber) -> impl Iterator<Item = Fact> {
        self.values.forms.starting_at(number).filter(|row| row.note.is_exact).map(|row| swapped(row).fact(Swap::Alias))
    }
}

impl Search for Aliased {
    /// Where the values stand, as they are or in another spelling. The two may overlap.
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        let mut found = self.values.find_exact(text, place);
        if found.first() != Some(&(0..text.len())) {
            let is_unmistakable = |it: &str| it.len() >= LEAST_IN_OTHER_CASE || it.contains(['%', '+', '\\', '&']);
            found.extend(self.values.find(text, place).into_iter().filter(|it| is_unmistakable(&text[it.clone()])));
            found.sort_by_key(|range| (range.start, Reverse(range.end)));
        }
        found
    }

    fn spares(&self, key: &str, text: &str) -> bool {
        is_servers_word(key, text)
    }
}

/// Gives out aliases while one result is treated.
pub struct Aliases<'a> {
    key: &'a Redactor,
    run: &'a str,
    /// Those that the run had, and the new ones.
    pub all: Aliased,
    first_new: RowNumber,
    /// What it takes to remember the new ones.
    pub new_bytes: usize,
}

impl<'a> Aliases<'a> {
    pub fn new(key: &'a Redactor, run: &'a str, known: &Aliased) -> Self {
        Self { key, run, all: known.clone(), first_new: known.values.forms.next_number(), new_bytes: 0 }
    }

    pub fn new_facts(&self) -> impl Iterator<Item = Fact> {
        self.all.facts_starting_at(self.first_new)
    }

    /// The same for the same value throughout the run, in parallel calls too.
    pub fn of(&mut self, datum: &Datum) -> String {
        let is_its = |known: Swapped| known == Swapped::new(known.shown, datum);
        if let Some(given) = self.all.values.get_exact(&datum.text).map(swapped).filter(|it| is_its(*it)) {
            return given.shown.into();
        }
        let mut attempt = 0;
        loop {
            let keyed = &self.key.mint(&["alias", self.run, &datum.spelled(), &attempt.to_string()])[..KEYED];
            let alias = [PREFIX, keyed, &check(keyed)].concat();
            match self.all.get(&alias).map(is_its) {
                Some(false) => attempt += 1,
                Some(true) => return alias,
                None => {
                    let new = Swapped::new(&alias, datum);
                    self.all.insert(new);
                    self.new_bytes += new.fact(Swap::Alias).bytes();
                    return alias;
                }
            }
        }
    }
}

fn check(keyed: &str) -> String {
    blake3::hash(keyed.as_bytes()).to_hex()[..CHECK].into()
}

/// Where aliases, of any run, stand in `text`.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(PREFIX).filter_map(move |(start, _)| {
        let range = start..start + PREFIX.len() + KEYED + CHECK;
        let (keyed, given) = text.get(start + PREFIX.len()..range.end)?.split_at_checked(KEYED)?;
        (keyed.bytes().all(|it| it.is_ascii_hexdigit()) && check(keyed) == given).then_some(range)
    })
}
