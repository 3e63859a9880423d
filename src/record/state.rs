//! What a run remembers. It only grows, by appends, so that parallel calls lose no update.

use std::collections::{BTreeSet, VecDeque};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::wire::json::{Doc, Json, Kind, quote};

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
        // JSON within a text may hold `NaN`, which a message may not.
        let is_foreign = || self.text.contains(['N', 'I']) && Doc::parse(self.text.as_str()).is_err();
        if self.is_string || is_foreign() { quote(&self.text) } else { self.text.clone() }
    }

    /// Servers say "no next page" with null or an empty string as often as by leaving the field out.
    pub fn is_absent(&self) -> bool {
        self.text == if self.is_string { "" } else { "null" }
    }
}

/// A run remembers this many of the places where a text was cut or reshaped, and the pages read of as many handles.
const MOST_ALTERED: usize = 1024;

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
    PageRead(PageRead),
    /// The run may have been given these words, or else our frame. A later policy would not know them for ours.
    Spoken(Option<Words>),
}

/// Unmarked words that an arm adds to results.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Words {
    /// With a gap for each value.
    pub text: String,
    /// A pattern for where they stand, with a gap for them.
    pub place: String,
}

/// A place where what the agent was shown parts from the whole text. Samples have no white space, and a space between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Altered {
    /// Samples of what was shown: first at that place, and then elsewhere.
    pub shown: String,
    /// Samples of what was left out. A text that only repeats itself has none.
    pub original: String,
    /// Without white space: of what was shown, and of the whole.
    pub sizes: [usize; 2],
    /// How much was left out at this place, if that is not all the rest.
    #[serde(default)]
    pub left_out: Option<usize>,
    /// By which the rest can be read.
    #[serde(default)]
    pub handle: Option<String>,
}

/// The agent has read one page of a result that was cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageRead {
    pub handle: String,
    pub page: usize,
    pub pages: usize,
    /// The first so many pages are one whole copy of the result.
    pub enough: usize,
}

pub struct Paging {
    pub pages: usize,
    enough: usize,
    read: BTreeSet<usize>,
}

impl Paging {
    pub fn is_complete(&self) -> bool {
        self.read.range(..=self.enough).count() == self.enough
    }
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
    pub altered: VecDeque<Altered>,
    /// By handle.
    pub paging: IndexMap<String, Paging>,
    pub spoken: IndexSet<Option<Words>>,
    bytes: usize,
}

impl Fact {
    /// Text that has a form of ours but came from the upstream, and so goes back there as it is.
    pub fn upstreams_own(text: &str) -> Self {
        Self::Swapped { swap: Swap::Marked, shown: text.into(), original: Datum::string(text) }
    }

    /// About how much memory it takes to remember.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        match self {
            Self::Swapped { shown, original, .. } => OVERHEAD + shown.len() + original.text.len(),
            Self::Altered(altered) => OVERHEAD + altered.shown.len() + altered.original.len(),
            Self::PageRead(_) => 0,
            Self::Spoken(words) => OVERHEAD + words.as_ref().map_or(0, |it| it.text.len() + it.place.len()),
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
        let pages = self.paging.iter().flat_map(|(handle, &Paging { pages, enough, ref read })| {
            read.iter().map(move |&page| Fact::PageRead(PageRead { handle: handle.clone(), page, pages, enough }))
        });
        let altered = self.altered.iter().cloned().map(Fact::Altered);
        swapped.chain(altered).chain(pages).chain(self.spoken.iter().cloned().map(Fact::Spoken))
    }

    pub fn has(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Swapped { swap: Swap::Planted, shown, .. } => self.planted.contains_key(shown),
            Fact::Swapped { swap: Swap::Alias, shown, .. } => self.aliases.contains_key(shown),
            Fact::Swapped { swap: Swap::Marked, shown, .. } => self.marked.contains_key(shown),
            Fact::Altered(altered) => self.altered.contains(altered),
            Fact::Spoken(words) => self.spoken.contains(words),
            Fact::PageRead(it) => self.paging.get(&it.handle).is_some_and(|paging| paging.read.contains(&it.page)),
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
            Fact::Spoken(words) => drop(self.spoken.insert(words)),
            Fact::PageRead(PageRead { handle, page, pages, enough }) => {
                self.paging.entry(handle).or_insert(Paging { pages, enough, read: BTreeSet::new() }).read.insert(page);
            }
        }
        self.paging.drain(..self.paging.len().saturating_sub(MOST_ALTERED));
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
