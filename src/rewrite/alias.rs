//! Opaque stand-ins for `content` values. An alias is known by its form, so one that a run has forgotten is refused,
//! never forwarded.

use std::ops::Range;

use super::substitute::Substitution;
use crate::record::redact::Redactor;
use crate::record::state::{Datum, Facts};

const PREFIX: &str = "tt_";
/// Hexadecimal digits: keyed by the run and the value, and then a check of those.
const KEYED: usize = 10;
const CHECK: usize = 2;

/// One run's aliases.
pub struct Aliases<'a> {
    key: &'a Redactor,
    run: &'a str,
    known: &'a Facts,
    /// Those that are new with this result.
    pub new: indexmap::IndexMap<String, Datum>,
}

impl<'a> Aliases<'a> {
    pub fn new(key: &'a Redactor, run: &'a str, known: &'a Facts) -> Self {
        Self { key, run, known, new: Default::default() }
    }

    /// The same for the same value throughout the run, in parallel calls too.
    pub fn of(&mut self, datum: &Datum) -> String {
        let mut attempt = 0;
        loop {
            let keyed = &self.key.mint(&["alias", self.run, &datum.spelled(), &attempt.to_string()])[..KEYED];
            let alias = [PREFIX, keyed, &check(keyed)].concat();
            match self.known.aliases.get(&alias).or(self.new.get(&alias)) {
                Some(other) if other != datum => attempt += 1,
                Some(_) => return alias,
                None => {
                    self.new.insert(alias.clone(), datum.clone());
                    return alias;
                }
            }
        }
    }

    /// The values that have an alias.
    pub fn originals(&self) -> impl Iterator<Item = &str> {
        self.known.aliases.values().chain(self.new.values()).map(|datum| datum.text.as_str())
    }

    /// From each value that has an alias to that alias.
    pub fn substitution(&self) -> Substitution {
        let all = self.known.aliases.iter().chain(&self.new);
        Substitution::new(all.map(|(alias, datum)| (datum.text.clone(), alias.clone())).collect())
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
