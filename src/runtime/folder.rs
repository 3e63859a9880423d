//! A process among those that record into one folder: what it reads and writes of their runs.

use std::hash::BuildHasher;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::fleet::owner;
use crate::base::clock::now;
use crate::base::large::step_aside;
use crate::engine::{Entry, LiveRun, Note, Run};
use crate::session::{Found, Lookup, Runs, Write};
use crate::store::local::{LocalState, Page};
use crate::store::shared::Owner;

pub struct Folder {
    pub(super) state: Arc<LocalState>,
    /// Other processes serve the same runs now. Without them, a process that cannot use the folder still knows all that its
    /// runs remember, and only a restart would lose that.
    has_siblings: bool,
    has_warned: AtomicBool,
}

/// The same under any of the folder's names, and not for a folder of that name on another machine.
pub fn number(traces: &Path) -> u32 {
    let made = traces.metadata().and_then(|about| about.created());
    let identity = made.map_or_else(|_| format!("{:?}", traces.canonicalize().ok()), |made| format!("{made:?}"));
    foldhash::fast::FixedState::default().hash_one(identity) as u32
}

impl Folder {
    pub fn new(traces: &Path, has_siblings: bool) -> Self {
        Self { state: LocalState::new(traces).into(), has_siblings, has_warned: false.into() }
    }

    /// An error only where going on without the folder would be unsafe.
    pub(super) fn checked<T: Default>(&self, outcome: io::Result<T>) -> Result<T, String> {
        outcome.or_else(|error| {
            if !self.has_warned.swap(true, Relaxed) {
                tracing::error!("cannot keep run state in {}: {error}", self.state.folder.display());
            }
            if self.has_siblings { Err(format!("the run's state cannot be kept: {error}")) } else { Ok(T::default()) }
        })
    }

    pub(super) async fn load(&self, runs: &Runs, lookup: &mut Lookup<'_>) {
        if lookup.needs_log(runs) {
            lookup.stored.failure = self.checked(self.visit(runs, &mut lookup.found).await).err();
        }
    }

    async fn visit(&self, runs: &Runs, found: &mut Option<Found>) -> io::Result<()> {
        if let Some(found) = found.as_mut().filter(|found| found.opens)
            && let Some(id) = self.agreed_id(&found.live)?.filter(|id| *id != found.live.run.id)
        {
            let (ours, same) = (&found.live, |other: &LiveRun| other.run.id == id);
            let run = Run { id: id.clone(), ..Run::clone(&ours.run) };
            let live = LiveRun::new(ours.key.clone(), run, ours.loaded.clone(), &runs.limits, now());
            found.live = if found.kept { runs.live.keep(live, now(), same) } else { live };
        }
        let live = found.as_ref().map(|found| &*found.live);
        let loaded = runs.loaded(live);
        let owner = owner(runs, live, &loaded);
        self.read_on(owner, self.state.read(owner, owner.state.read_to())).await
    }

    /// Gives the run this page of its log, and all that follows it.
    async fn read_on(&self, owner: Owner<'_>, mut read: io::Result<Page>) -> io::Result<()> {
        loop {
            let page = read?;
            let _aside = step_aside(Entry::work_of(page.bytes())).await;
            let Some(end) = self.state.take_in(owner, page)? else { return Ok(()) };
            read = self.state.read(owner, end);
        }
    }

    /// With `split_on_idle`, an id holds the time at which some process began the run.
    fn agreed_id(&self, live: &LiveRun) -> io::Result<Option<String>> {
        let policy = live.loaded.policy();
        policy
            .runs
            .split_on_idle
            .then(|| self.state.agree(policy, &format!("id {}", live.key), &live.run.id))
            .transpose()
    }

    /// Keeps the state of a run that a long call keeps from being idle.
    pub(super) fn report(&self, live: &LiveRun) {
        live.reported.store(now(), Relaxed);
        if self.state.folder.exists() {
            let owner = Owner::of(live);
            let page = self.agreed_id(live).and_then(|_| self.state.read(owner, live.state.read_to()));
            let _ = self.checked(page.and_then(|page| self.state.take_in(owner, page)));
        }
    }

    /// Appends notes to a run's log, and reads the log on to them.
    pub(super) async fn append_and_read(&self, owner: Owner<'_>, notes: Vec<Note>) -> Result<(), String> {
        self.checked(self.read_on(owner, self.state.append(owner, notes)).await)
    }

    /// A failure is logged, and this process still has the notes. The run's next request reads what is left of the log.
    pub(super) fn append_behind(&self, runs: &Runs, live: Option<&LiveRun>, writes: Vec<Write>) {
        let loaded = runs.loaded(live);
        let owner = owner(runs, live, &loaded);
        for write in writes {
            let Write::Notes(batch) = write else { continue };
            let _ =
                self.checked(self.state.append(owner, batch.into_notes()).and_then(|it| self.state.take_in(owner, it)));
        }
    }

    pub(super) async fn append(&self, runs: &Runs, live: Option<&LiveRun>, writes: Vec<Write>) -> Result<(), String> {
        let loaded = runs.loaded(live);
        for write in writes {
            match write {
                Write::Notes(batch) => {
                    let notes = batch.into_notes();
                    self.append_and_read(owner(runs, live, &loaded), notes.clone()).await?;
                    // The folder may have failed, which a process without siblings gets over.
                    runs.state(live).add(notes);
                }
                Write::Remainder(open, id, remainder) => {
                    let (state, policy) = (self.state.clone(), loaded.policy().clone());
                    let put = tokio::task::spawn_blocking(move || {
                        let run = open.call.run.as_ref().map_or("", |run| &run.id);
                        state.put_remainder(&policy, &id, run, &open.call.again(), &remainder)
                    });
                    self.checked(put.await.map_err(io::Error::other).flatten())?;
                }
                Write::Suspend(..) | Write::Settle(..) => {}
            }
        }
        Ok(())
    }
}
