//! Opaque stand-ins for `content` values. An alias is known by its form, so one that a run has forgotten is refused,
//! never forwarded.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use rpds::HashTrieMapSync;

use super::respelled::Respelled;
use super::substitute::Substitution;
use super::swapped::Swapped;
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
    /// Most runs have none, and a map takes memory even so.
    by_alias: Option<HashTrieMapSync<Arc<str>, Arc<Swapped>, RandomState>>,
    /// From each value to its alias.
    pub substitution: Substitution,
    respelled: Respelled,
}

impl Aliased {
    pub fn insert(&mut self, swapped: Arc<Swapped>) {
        self.substitution.insert(swapped.original.clone(), swapped.shown.clone());
        self.respelled.insert(swapped.original.clone());
        self.by_alias.get_or_insert_default().insert_mut(swapped.shown.clone(), swapped);
    }

    pub fn is_empty(&self) -> bool {
        self.by_alias.is_none()
    }

    pub fn get(&self, alias: &str) -> Option<&Swapped> {
        self.by_alias.as_ref()?.get(alias).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Swapped> {
        self.by_alias.iter().flat_map(|all| all.values()).map(Arc::as_ref)
    }
}

impl Search for Aliased {
    /// Where the values stand, as they are or in another spelling. The two may overlap.
    fn find(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        let mut found = self.substitution.find(text, place);
        if found.first() != Some(&(0..text.len())) {
            let is_unmistakable = |it: &str| it.len() >= LEAST_IN_OTHER_CASE || it.contains(['%', '+', '\\', '&']);
            found.extend(self.respelled.find(text, place).into_iter().filter(|it| is_unmistakable(&text[it.clone()])));
            found.sort_by_key(|range| (range.start, Reverse(range.end)));
        }
        found
    }

    fn spares(&self, key: &str, text: &str) -> bool {
        self.substitution.spares(key, text)
    }
}

/// Gives out aliases while one result is treated.
pub struct Aliases<'a> {
    key: &'a Redactor,
    run: &'a str,
    /// Those that the run had, and the new ones.
    pub all: Aliased,
    pub new: Vec<Fact>,
    /// What it takes to remember those.
    pub new_bytes: usize,
}

impl<'a> Aliases<'a> {
    pub fn new(key: &'a Redactor, run: &'a str, known: &Aliased) -> Self {
        Self { key, run, all: known.clone(), new: Vec::new(), new_bytes: 0 }
    }

    /// The same for the same value throughout the run, in parallel calls too.
    pub fn of(&mut self, datum: &Datum) -> String {
        let is_its = |known: &Swapped| known.is_string == datum.is_string && *known.original == *datum.text;
        let given = self.all.substitution.get(&datum.text).filter(|alias| self.all.get(alias).is_some_and(is_its));
        if let Some(alias) = given {
            return alias.into();
        }
        let mut attempt = 0;
        loop {
            let keyed = &self.key.mint(&["alias", self.run, &datum.spelled(), &attempt.to_string()])[..KEYED];
            let alias = [PREFIX, keyed, &check(keyed)].concat();
            match self.all.get(&alias).map(is_its) {
                Some(false) => attempt += 1,
                Some(true) => return alias,
                None => {
                    self.all.insert(Swapped::new(&alias, datum));
                    let fact = Fact::Swapped { swap: Swap::Alias, shown: alias.clone(), original: datum.clone() };
                    self.new_bytes += self.new.push_mut(fact).bytes();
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
