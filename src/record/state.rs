//! What a run remembers. It only grows, by appends, so that parallel calls lose no update.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::wire::json::{Json, Kind, quote};

/// A value found in a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Datum {
    /// A string's text, or any other value's spelling.
    pub text: String,
    pub is_string: bool,
}

impl Datum {
    pub fn of(json: Json) -> Self {
        Self { text: json.to_text().into_owned(), is_string: json.kind() == Kind::String }
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_string: true }
    }

    pub fn spelled(&self) -> String {
        if self.is_string { quote(&self.text) } else { self.text.clone() }
    }

    /// Servers say "no next page" with null or an empty string as often as by leaving the field out.
    pub fn is_absent(&self) -> bool {
        self.text == if self.is_string { "" } else { "null" }
    }
}

/// Of the results that were cut or reshaped, a run remembers this many.
const MOST_ALTERED: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// Text that the agent was given in a value's place, and that is swapped back when it returns.
    Swapped {
        swap: Swap,
        shown: String,
        original: Datum,
    },
    Altered(Altered),
}

/// A text that was cut or reshaped: how it reads around the first change, and how long it is, as shown and originally.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Altered {
    pub shown: String,
    pub original: String,
    pub sizes: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Swap {
    Planted,
    Alias,
    /// A fence or a label around text from outside.
    Marked,
}

/// Originals, by what was shown in their place.
#[derive(Default)]
pub struct Facts {
    pub planted: IndexMap<String, Datum>,
    pub aliases: IndexMap<String, Datum>,
    pub marked: IndexMap<String, Datum>,
    pub altered: std::collections::VecDeque<Altered>,
    bytes: usize,
}

impl Fact {
    /// About how much memory it takes to remember.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        match self {
            Self::Swapped { shown, original, .. } => OVERHEAD + shown.len() + original.text.len(),
            Self::Altered(altered) => OVERHEAD + altered.shown.len() + altered.original.len(),
        }
    }
}

impl Facts {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn all(&self) -> impl Iterator<Item = Fact> {
        let kinds = [(Swap::Planted, &self.planted), (Swap::Alias, &self.aliases), (Swap::Marked, &self.marked)];
        let swapped = kinds.into_iter().flat_map(|(swap, known)| {
            known.iter().map(move |(shown, original)| Fact::Swapped {
                swap,
                shown: shown.clone(),
                original: original.clone(),
            })
        });
        swapped.chain(self.altered.iter().cloned().map(Fact::Altered))
    }

    pub fn has(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Swapped { swap: Swap::Planted, shown, .. } => self.planted.contains_key(shown),
            Fact::Swapped { swap: Swap::Alias, shown, .. } => self.aliases.contains_key(shown),
            Fact::Swapped { swap: Swap::Marked, shown, .. } => self.marked.contains_key(shown),
            Fact::Altered(altered) => self.altered.contains(altered),
        }
    }

    pub fn add(&mut self, fact: Fact) {
        if self.has(&fact) {
            return;
        }
        self.bytes += fact.bytes();
        match fact {
            Fact::Swapped { swap: Swap::Planted, shown, original } => drop(self.planted.insert(shown, original)),
            Fact::Swapped { swap: Swap::Alias, shown, original } => drop(self.aliases.insert(shown, original)),
            Fact::Swapped { swap: Swap::Marked, shown, original } => drop(self.marked.insert(shown, original)),
            Fact::Altered(altered) => self.altered.push_back(altered),
        }
        if self.altered.len() > MOST_ALTERED {
            self.bytes -= self.altered.pop_front().map_or(0, |oldest| Fact::Altered(oldest).bytes());
        }
    }
}

impl Extend<Fact> for Facts {
    fn extend<T: IntoIterator<Item = Fact>>(&mut self, facts: T) {
        facts.into_iter().for_each(|fact| self.add(fact));
    }
}
