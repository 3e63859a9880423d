//! What a run is to remember, on its way to the run and to its log. One result may bring millions of facts, and each takes many times
//! the bytes of the value that it is about. So all but the first few thousand are packed until they are wanted.

use std::sync::Arc;

use super::run_state::Note;
use crate::record::state::Fact;
use crate::rewrite::facts::Facts;

/// A parallel call waits while an entry of its run's log is written or read, so each is kept to this many notes.
const MOST_IN_BATCH: usize = 256;
const MOST_UNPACKED_BATCHES: usize = 16;

#[derive(Default)]
pub struct NewNotes {
    pub batches: Vec<Batch>,
    /// About how much memory it takes to remember the facts among them.
    pub bytes: usize,
    pub has_facts: bool,
    pub begins_attack: bool,
}

/// The notes of one entry in a run's log.
#[derive(Clone)]
pub enum Batch {
    Plain(Vec<Note>),
    /// As compressed JSON.
    Packed(Arc<[u8]>),
}

impl NewNotes {
    pub fn of(facts: impl IntoIterator<Item = Fact>, known: &Facts) -> Self {
        let mut notes = Self::default();
        notes.add(facts, known);
        notes
    }

    /// Takes those of `facts` that are not `known`.
    pub fn add(&mut self, facts: impl IntoIterator<Item = Fact>, known: &Facts) {
        facts.into_iter().filter(|fact| !known.has(fact)).for_each(|fact| self.push(Note::Fact(fact)));
    }

    pub fn push(&mut self, note: Note) {
        if let Note::Fact(fact) = &note {
            (self.bytes, self.has_facts) = (self.bytes + fact.bytes(), true);
            self.begins_attack |= matches!(fact, Fact::AttackBegun);
        }
        let are_many = self.batches.len() > MOST_UNPACKED_BATCHES;
        match self.batches.last_mut() {
            Some(Batch::Plain(notes)) if notes.len() < MOST_IN_BATCH => return notes.push(note),
            Some(full) if are_many => full.pack(),
            _ => {}
        }
        self.batches.push(Batch::Plain(vec![note]));
    }

    pub fn into_notes(self) -> impl Iterator<Item = Note> {
        self.batches.into_iter().flat_map(Batch::into_notes)
    }

    pub fn into_facts(self) -> impl Iterator<Item = Fact> {
        self.into_notes().filter_map(|note| if let Note::Fact(fact) = note { Some(fact) } else { None })
    }
}

impl Batch {
    fn pack(&mut self) {
        if let Self::Plain(notes) = self
            && let Ok(json) = serde_json::to_vec(notes)
            && let Ok(packed) = zstd::bulk::compress(&json, 1)
        {
            *self = Self::Packed(packed.into());
        }
    }

    pub fn into_notes(self) -> Vec<Note> {
        match self {
            Self::Plain(notes) => notes,
            Self::Packed(packed) => {
                let json = zstd::decode_all(&*packed).expect("this process compressed it");
                serde_json::from_slice(&json).expect("this process wrote it")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_facts_come_back_whole_and_in_order() {
        let facts = || (0..10_000).map(|number| Fact::upstreams_own(&format!("\"读\0{number}")));
        let mut known = Facts::default();
        known.extend(facts().take(7));
        let new = NewNotes::of(facts(), &known);
        assert_eq!(new.batches.iter().filter(|it| matches!(it, Batch::Packed(_))).count(), 23);
        let spelled = |fact| serde_json::to_string(&fact).unwrap();
        assert!(new.into_facts().map(spelled).eq(facts().skip(7).map(spelled)));
    }
}
