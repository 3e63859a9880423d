//! Opaque stand-ins for `content` values. An alias is known by its form, so one that a run has forgotten is refused,
//! never forwarded.

use std::cmp::Reverse;
use std::ops::Range;

use super::names::is_servers_word;
use super::respelled::{Form, Respelled};
use super::substitution::replaced;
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
    /// A value's meaning is its alias, [`packed`].
    values: Respelled,
    by_alias: HashIndex,
}

/// An alias in seven bytes of seven bits, since a result may need millions. `None` for any other text.
fn packed(alias: &str) -> Option<String> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let digits = alias.strip_prefix(PREFIX).filter(|it| it.len() == KEYED + CHECK && it.bytes().all(is_digit))?;
    let number = u64::from_str_radix(digits, 16).ok()?;
    Some((0..7).rev().map(|place| char::from((number >> (7 * place)) as u8 & 0x7f)).collect())
}

fn unpacked(packed: &str) -> String {
    let number = packed.bytes().fold(0, |number, byte| number << 7 | u64::from(byte));
    let digits =
        (0..KEYED + CHECK).rev().filter_map(|place| char::from_digit((number >> (4 * place)) as u32 & 0xf, 16));
    // `format!` would take several times as long, for each match in a result.
    let mut alias = String::with_capacity(PREFIX.len() + KEYED + CHECK) + PREFIX;
    alias.extend(digits);
    alias
}

fn swapped<'a>(alias: &'a str, row: Row<'a, Form>) -> Swapped<'a> {
    Swapped { shown: alias, original: row.word, is_string: row.note.is_string }
}

fn fact(row: Row<Form>) -> Option<Fact> {
    row.note.is_exact.then(|| swapped(&unpacked(row.meaning), row).fact(Swap::Alias))
}

impl Aliased {
    pub fn insert(&mut self, Swapped { shown, original, is_string }: Swapped) {
        let Some(alias) = packed(shown) else { return };
        self.by_alias.insert(hash_of(&alias), self.values.insert(original, &alias, is_string));
    }

    pub fn is_empty(&self) -> bool {
        self.by_alias.is_empty()
    }

    pub fn get<'a>(&'a self, alias: &'a str) -> Option<Swapped<'a>> {
        let packed = packed(alias)?;
        let mut rows = self.by_alias.get(hash_of(&packed)).filter_map(|number| self.values.forms.row(number));
        rows.find(|row| row.meaning == packed).map(|row| swapped(alias, row))
    }

    pub fn has_alias(&self, value: &str) -> bool {
        self.values.get_exact(value).is_some()
    }

    pub fn alias_of(&self, value: &str) -> Option<String> {
        self.values.get_exact(value).map(|row| unpacked(row.meaning))
    }

    /// `text` with an alias for each value that stands in it just as it is.
    pub fn hide(&self, text: &str) -> String {
        replaced(text, self.values.find_exact(text, Place::Text), |value| self.alias_of(value))
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.values.forms.starting_at(0).filter_map(fact)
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

    /// The indexes are let go of first, which makes room for the facts.
    pub fn into_new_facts(self) -> impl Iterator<Item = Fact> + use<> {
        self.all.values.forms.into_rows().into_mapped(self.first_new, fact).flatten()
    }

    /// The same for the same value throughout the run, in parallel calls too.
    pub fn of(&mut self, datum: &Datum) -> String {
        let is_its = |known: Swapped| known == Swapped::new(known.shown, datum);
        if let Some(given) = self.all.values.get_exact(&datum.text).filter(|it| it.note.is_string == datum.is_string) {
            return unpacked(given.meaning);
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
