//! What a run remembers, in the forms that treatments and guards look it up in. A copy is cheap, so a call works on its own and
//! holds no lock.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rpds::HashTrieMapSync;

use super::alias::Aliased;
use super::imitation::LABEL;
use super::residue;
use super::shown::Shown;
use super::sources::Sources;
use super::swapped::Swapped;
use crate::record::state::{Altered, Definition, Fact, PageRead, Swap, Words};

/// A run remembers this many of the places where a text was cut or reshaped, and the pages read of as many handles.
const MOST_ALTERED: usize = 1024;
/// About what a further spelling of a text takes beside its bytes.
const SPELLING_OVERHEAD: usize = 48;

#[derive(Clone, Default)]
pub struct Facts {
    pub planted: Shown,
    /// What stood around the planted values.
    pub payload_parts: IndexSet<Arc<str>>,
    pub aliases: Aliased,
    pub marked: Shown,
    /// Some of what is marked is a label of ours.
    pub has_labels: bool,
    pub altered: VecDeque<Arc<Altered>>,
    /// By handle.
    pub paging: IndexMap<Arc<str>, Arc<Paging>>,
    pub spoken: IndexSet<Option<Words>>,
    pub sources: Sources,
    /// By server and tool.
    definitions: Option<HashTrieMapSync<(Option<String>, String), Definition>>,
    pub has_attack_begun: bool,
    bytes: usize,
}

#[derive(Clone)]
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

impl Facts {
    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn all(&self) -> impl Iterator<Item = Fact> {
        let planted = self.planted.by_original.facts(Swap::Planted);
        let swapped = planted.chain(self.aliases.facts()).chain(self.marked.by_original.facts(Swap::Marked));
        let pages = self.paging.iter().flat_map(|(handle, paging)| {
            let Paging { pages, enough, ref read } = **paging;
            read.iter().map(move |&page| Fact::PageRead(PageRead { handle: handle.to_string(), page, pages, enough }))
        });
        let altered = self.altered.iter().map(|altered| Fact::Altered(Altered::clone(altered)));
        let definitions = self.definitions.iter().flat_map(|all| all.values()).cloned().map(Fact::Defined);
        let of_defences = self.sources.all().map(Fact::Source).chain(definitions);
        let spoken = self.spoken.iter().cloned().map(Fact::Spoken);
        swapped
            .chain(altered)
            .chain(pages)
            .chain(spoken)
            .chain(of_defences)
            .chain(self.has_attack_begun.then_some(Fact::AttackBegun))
    }

    pub fn definition(&self, server: Option<&str>, tool: &str) -> Option<&Definition> {
        self.definitions.as_ref()?.get(&(server.map(String::from), tool.to_owned()))
    }

    pub fn has(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Swapped { swap: Swap::Planted, shown, .. } => self.planted.get(shown).is_some(),
            Fact::Swapped { swap: Swap::Alias, shown, .. } => self.aliases.get(shown).is_some(),
            Fact::Swapped { swap: Swap::Marked, shown, .. } => self.marked.get(shown).is_some(),
            Fact::Altered(altered) => self.altered.iter().any(|known| **known == *altered),
            Fact::Spoken(words) => self.spoken.contains(words),
            Fact::Source(source) => self.sources.has(source),
            Fact::Defined(it) => self.definition(it.server.as_deref(), &it.tool).is_some(),
            Fact::AttackBegun => self.has_attack_begun,
            Fact::PageRead(it) => self.paging.get(&*it.handle).is_some_and(|paging| paging.read.contains(&it.page)),
        }
    }

    pub fn add(&mut self, fact: Fact) {
        if self.has(&fact) {
            return;
        }
        self.bytes += fact.bytes();
        match fact {
            Fact::Swapped { swap, shown, original } => self.add_swapped(swap, Swapped::new(&shown, &original)),
            Fact::Altered(altered) => self.altered.push_back(altered.into()),
            Fact::Spoken(words) => drop(self.spoken.insert(words)),
            Fact::Source(source) => self.sources.add(source),
            Fact::Defined(it) => {
                self.definitions.get_or_insert_default().insert_mut((it.server.clone(), it.tool.clone()), it)
            }
            Fact::AttackBegun => self.has_attack_begun = true,
            Fact::PageRead(PageRead { handle, page, pages, enough }) => {
                let unread = || Paging { pages, enough, read: BTreeSet::new() }.into();
                Arc::make_mut(self.paging.entry(handle.into()).or_insert_with(unread)).read.insert(page);
            }
        }
        self.paging.drain(..self.paging.len().saturating_sub(MOST_ALTERED));
        if self.altered.len() > MOST_ALTERED {
            self.bytes -= self.altered.pop_front().map_or(0, |oldest| oldest.bytes());
        }
    }

    fn add_swapped(&mut self, swap: Swap, swapped: Swapped) {
        let spellings = match swap {
            Swap::Alias => return self.aliases.insert(swapped),
            Swap::Planted => {
                self.payload_parts.extend(residue::parts(swapped.shown, swapped.original).map(Arc::from));
                self.planted.insert(swapped)
            }
            Swap::Marked => {
                self.has_labels |= swapped.shown.len() > LABEL.len() && swapped.shown.starts_with(LABEL);
                self.marked.insert(swapped)
            }
        };
        self.bytes += spellings.iter().map(|size| SPELLING_OVERHEAD + size).sum::<usize>();
    }
}

impl Extend<Fact> for Facts {
    fn extend<T: IntoIterator<Item = Fact>>(&mut self, facts: T) {
        facts.into_iter().for_each(|fact| self.add(fact));
    }
}
