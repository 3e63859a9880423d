//! A process among replicas: what it tells the others, and what it writes to their store.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::pause::{Holder, Switch};
use crate::base::clock::now;
use crate::engine::{LiveRun, LoadedPolicy, Note};
use crate::session::{Runs, Write};
use crate::store::shared::Owner;
use crate::store::valkey::{Appends, Failure, Suspended, Valkey};

pub const BEAT_EVERY: Duration = Duration::from_millis(500);

pub struct Fleet {
    pub(super) store: Arc<Valkey>,
    /// The secret that the store holds for all processes, unless the environment gives it.
    secret: Option<String>,
    /// The last beat failed.
    down: AtomicBool,
}

impl Fleet {
    pub fn new(store: Valkey, secret: Option<String>) -> Self {
        Self { store: store.into(), secret, down: false.into() }
    }

    /// Resolves once the others know of this process's policies. Until then they would take a run of a new one for a run
    /// of theirs.
    pub(super) async fn announce(&self, runs: &Runs, switch: &Switch) -> Result<(), Failure> {
        if self.beat(runs, switch).await? {
            tokio::time::sleep(2 * BEAT_EVERY).await;
        }
        Ok(())
    }

    pub(super) async fn keep_beating(&self, runs: &Runs, switch: &Switch) {
        let failure = self.beat(runs, switch).await.err();
        match (self.down.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(failure)) => tracing::error!("{failure}; trying again"),
            (true, None) => tracing::info!("the state store is back"),
            _ => {}
        }
    }

    /// Tells the other processes what this one runs, and learns the same of them. Says whether that is news to them.
    async fn beat(&self, runs: &Runs, switch: &Switch) -> Result<bool, Failure> {
        let (_changing, policies) = (switch.changing.lock().await, runs.policies.alive());
        let news = self.store.beat(&policies, runs.has_tap, self.secret.as_deref()).await?;
        runs.is_mixed.store(news.mixed, Relaxed);
        runs.is_tapped_elsewhere.store(news.tapped, Relaxed);
        // A pause that the store missed or lost is told to it again.
        let untold = switch.is_held_by(Holder::Process) || (news.paused.is_none() && switch.is_held_by(Holder::Fleet));
        if untold {
            self.store.set_paused(&policies, true).await?;
        }
        switch.set(Holder::Fleet, untold || news.paused == Some(true));
        if untold {
            switch.set(Holder::Process, false);
        }
        Ok(news.unannounced)
    }

    /// Keeps a run's cell in the store, with no call waiting for that.
    pub(super) fn report(&self, live: Arc<LiveRun>) {
        if self.store.is_up() {
            live.reported.store(now(), Relaxed);
            let store = self.store.clone();
            tokio::spawn(async move { store.report(&live).await.inspect_err(|_| live.reported.store(0, Relaxed)) });
        }
    }
}

/// Calls in no run are those of the experiment that is `loaded`.
pub fn owner<'a>(runs: &'a Runs, live: Option<&'a LiveRun>, loaded: &'a LoadedPolicy) -> Owner<'a> {
    live.map_or(Owner { policy: loaded.policy(), key: "", state: runs.state(None) }, Owner::of)
}

/// Says whether this process has the right to record the call, if a write asks for that.
pub async fn append(store: &Valkey, runs: &Runs, live: Option<&LiveRun>, writes: Vec<Write>) -> Result<bool, Failure> {
    const MOST_TOGETHER: usize = 8;
    let (loaded, mut writes) = (runs.loaded(live), VecDeque::from(writes));
    let owner = owner(runs, live, &loaded);
    // The notes of a very large result go one entry at a time, and are taken in as they go. All at once, they would take many times
    // its size, and a parallel call would have to read them all.
    while writes.len() > MOST_TOGETHER
        && let Some(Write::Notes(batch)) = writes.pop_front_if(|it| matches!(it, Write::Notes(_)))
    {
        store.append_and_read(owner, &batch.into_notes()).await?;
    }
    let (appends, notes) = appends(runs, live, writes.into());
    let has_right = store.append(appends).await?;
    owner.state.add(notes.into_iter().filter(|note| matches!(note, Note::Fact(_))));
    Ok(has_right)
}

/// The commands for these writes, and the notes among them.
pub fn appends(runs: &Runs, live: Option<&LiveRun>, writes: Vec<Write>) -> (Appends, Vec<Note>) {
    let (loaded, mut appends, mut all_notes) = (runs.loaded(live), Appends::default(), Vec::new());
    let owner = owner(runs, live, &loaded);
    for write in writes {
        match write {
            Write::Notes(batch) => {
                let notes = batch.into_notes();
                appends.notes(owner, &notes);
                all_notes.extend(notes);
            }
            Write::Remainder(open, id, remainder) => appends.remainder(owner, &id, &remainder, &open.call.again()),
            Write::Suspend(open, key) => {
                let suspended = Suspended { run: live.map(|live| live.key.clone()), call: open.call.clone() };
                appends.suspend(owner.policy, &key.in_store(open.call.server.as_deref()), &suspended);
            }
            Write::Settle(open, key) => {
                appends.settle(owner.policy, &key.in_store(open.call.server.as_deref()), &open.call)
            }
        }
    }
    (appends, all_notes)
}
