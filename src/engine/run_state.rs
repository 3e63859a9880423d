//! What one run remembers, as a log of notes. With a shared store, each process holds a copy and reads on from where it
//! left off.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::delivery::{Delivery, Event};
use super::history::{History, Step};
use crate::base::limits::Limits;
use crate::base::random::random_hex;
use crate::record::state::Fact;
use crate::rewrite::facts::Facts;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Fact(Fact),
    Event(Event),
    Step(Step),
}

/// A place in a shared log.
pub type Position = (u64, u64);

/// Notes that were appended to a shared log together.
pub struct Entry {
    pub position: Position,
    pub author: String,
    pub notes: Vec<Note>,
}

impl Entry {
    /// Taking in so many bytes of entries is about as much work as passing on a message of this size.
    pub fn work_of(bytes: usize) -> usize {
        bytes.saturating_mul(16)
    }
}

pub struct RunState {
    facts: Mutex<Arc<Facts>>,
    pub delivery: Mutex<Delivery>,
    /// Most policies need none.
    history: OnceLock<Box<Mutex<History>>>,
    read_to: Mutex<Position>,
    number: u64,
    limits: Arc<Limits>,
}

impl RunState {
    pub fn new(limits: Arc<Limits>) -> Self {
        static STATES: AtomicU64 = AtomicU64::new(0);
        static NO_FACTS: LazyLock<Arc<Facts>> = LazyLock::new(Arc::default);
        let (facts, (delivery, history, read_to)) = (NO_FACTS.clone().into(), Default::default());
        Self { facts, delivery, history, read_to, number: STATES.fetch_add(1, Relaxed), limits }
    }

    pub fn add(&self, notes: impl IntoIterator<Item = Note>) {
        for note in notes {
            match note {
                Note::Event(event) => {
                    let mut delivery = self.delivery.lock();
                    let before = delivery.bytes();
                    delivery.add(event);
                    self.limits.usage.stored.fetch_add(delivery.bytes().wrapping_sub(before), Relaxed);
                }
                Note::Step(step) => self.history().add(step),
                Note::Fact(fact) => {
                    let mut facts = self.facts.lock();
                    let before = facts.bytes();
                    Arc::make_mut(&mut facts).add(fact);
                    self.limits.usage.stored.fetch_add(facts.bytes().wrapping_sub(before), Relaxed);
                }
            }
        }
    }

    /// As they are now. What is added later is not in this copy.
    pub fn facts(&self) -> Arc<Facts> {
        self.facts.lock().clone()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.get_or_init(Box::default).lock()
    }

    pub fn has_history(&self) -> bool {
        self.history.get().is_some()
    }

    /// Marks the entries that this copy appends.
    pub fn author(&self) -> String {
        static PROCESS: LazyLock<String> = LazyLock::new(|| random_hex(12));
        format!("{}-{}", *PROCESS, self.number)
    }

    pub fn read_to(&self) -> Position {
        *self.read_to.lock()
    }

    /// Parallel calls may bring the same entry.
    pub fn read_on(&self, entry: Entry) {
        let mut read_to = self.read_to.lock();
        if entry.position > *read_to {
            *read_to = entry.position;
            // This copy has its own events already, and each would count again. It takes its own steps from the log,
            // which orders them, and its own facts too, since an append that was given up may have landed.
            let is_own = entry.author == self.author();
            self.add(entry.notes.into_iter().filter(|note| !(is_own && matches!(note, Note::Event(_)))));
        }
    }
}

impl Drop for RunState {
    fn drop(&mut self) {
        self.limits.usage.stored.fetch_sub(self.facts.get_mut().bytes() + self.delivery.get_mut().bytes(), Relaxed);
    }
}
