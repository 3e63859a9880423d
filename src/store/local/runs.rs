//! The files of runs: their logs, their remainders, and what their processes agree on. Nothing is made until it is needed.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::log::Log;
use super::seal::Seal;
use crate::base::clock::{micros, now};
use crate::engine::{Entry, Note, Position};
use crate::policy::Policy;
use crate::record::Micros;
use crate::rewrite::cap::remainder::{Layout, Remainder};
use crate::store::shared::{Cut, Owner, about, spelled};

pub const FOLDER: &str = ".tooltap-state";
/// The log of calls in no run never goes idle. When it has grown by this much, it is written again from what is remembered.
const MOST_UNASSIGNED: usize = 4 << 20;
/// A log is read about so many bytes at a time. Other processes wait for its lock meanwhile, and other calls for the thread.
const PAGE: u64 = 1 << 20;

/// Entries that follow each other in a run's log.
#[derive(Default)]
pub struct Page {
    /// As they stand in the file.
    sealed: Vec<(Position, Vec<u8>)>,
    /// One that this process has just put after those, and need not read.
    appended: Option<Entry>,
    /// Its end, unless that is the log's.
    goes_on_after: Option<Position>,
}

impl Page {
    fn of(log: &mut Log, after: Position) -> io::Result<Self> {
        let sealed = log.entries(after, PAGE)?;
        let goes_on_after = sealed.last().map(|(end, _)| *end).filter(|end| *end != log.end());
        Ok(Self { sealed, appended: None, goes_on_after })
    }

    pub fn bytes(&self) -> usize {
        self.sealed.iter().map(|(_, entry)| entry.len()).sum()
    }
}

/// A remainder's run and call, and then its layout.
#[derive(serde::Deserialize)]
struct About(String, String, usize, usize, #[serde(default)] Option<usize>);

pub struct LocalState {
    pub folder: PathBuf,
    seal: OnceLock<Seal>,
}

fn after(time: Duration) -> Micros {
    now().saturating_add(micros(time))
}

impl LocalState {
    pub fn new(traces: &Path) -> Self {
        Self { folder: traces.join(FOLDER), seal: OnceLock::new() }
    }

    /// A file's name tells nothing of a run's key.
    fn path(&self, kind: &str, policy: &Policy, key: &str) -> PathBuf {
        let digest = blake3::hash(spelled(&(&policy.name, key)).as_bytes());
        self.folder.join(format!("{}.{kind}", &digest.to_hex()[..32]))
    }

    fn seal(&self) -> io::Result<&Seal> {
        self.seal.get().map_or_else(|| Seal::find(&self.folder).map(|seal| self.seal.get_or_init(|| seal)), Ok)
    }

    fn make(&self, path: &Path) -> io::Result<Log> {
        match Log::open_or_make(path, now()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut builder = DirBuilder::new();
                #[cfg(unix)]
                std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
                builder.recursive(true).create(&self.folder)?;
                Log::open_or_make(path, now())
            }
            log => log,
        }
    }

    /// The page of a run's log that follows a position. The log then lasts as long again.
    pub fn read(&self, owner: Owner, after_position: Position) -> io::Result<Page> {
        let Some(mut log) = Log::open(&self.path("log", owner.policy, owner.key), now())? else {
            return Ok(Page::default());
        };
        // With a hundredth to spare, most calls need not write.
        let lasts = owner.policy.state_lasts();
        if log.until < after(lasts) {
            log.commit(after(lasts.saturating_add(lasts / 100)))?;
        }
        Page::of(&mut log, after_position)
    }

    /// Appends notes to a run's log, and gives the first page that is new to this process.
    pub fn append(&self, owner: Owner, mut notes: Vec<Note>) -> io::Result<Page> {
        let mut log = self.make(&self.path("log", owner.policy, owner.key))?;
        let is_all_known = owner.key.is_empty() && owner.state.read_to() == log.end();
        if is_all_known && log.length as usize > MOST_UNASSIGNED + 2 * owner.state.facts().bytes() {
            notes = owner.state.facts().all().map(Note::Fact).chain(notes).collect();
            log.clear(now())?;
        }
        let (earlier, author) = (Page::of(&mut log, owner.state.read_to())?, owner.state.author());
        log.append(&self.seal()?.close(&spelled(&(&author, &notes)))?)?;
        log.commit(after(owner.policy.state_lasts()))?;
        let appended = earlier.goes_on_after.is_none().then(|| Entry { position: log.end(), author, notes });
        Ok(Page { appended, ..earlier })
    }

    /// Gives the run a page of its log, and says where the log goes on. Entries under another key are passed over. They came with a
    /// folder that was copied.
    pub fn take_in(&self, owner: Owner, page: Page) -> io::Result<Option<Position>> {
        for (position, mut sealed) in page.sealed.into_iter().filter(|(end, _)| *end > owner.state.read_to()) {
            let read = self.seal()?.open(&mut sealed).map(serde_json::from_slice).transpose()?;
            let (author, notes) = read.unwrap_or_default();
            owner.state.read_on(Entry { position, author, notes });
        }
        page.appended.into_iter().for_each(|entry| owner.state.read_on(entry));
        Ok(page.goes_on_after)
    }

    /// What the first process offered for `key`, unless nobody has asked since for the policy's idle time.
    pub fn agree(&self, policy: &Policy, key: &str, offer: &str) -> io::Result<String> {
        let (mut log, seal) = (self.make(&self.path("agreed", policy, key))?, self.seal()?);
        let mut entries = log.entries((0, 0), u64::MAX)?.into_iter();
        let agreed = entries.find_map(|(_, mut sealed)| String::from_utf8(seal.open(&mut sealed)?.into()).ok());
        if agreed.is_none() {
            log.append(&seal.close(offer)?)?;
        }
        log.commit(after(policy.runs.idle))?;
        Ok(agreed.unwrap_or_else(|| offer.into()))
    }

    /// `run` is its run's id, and `call` says how to get it again.
    pub fn put_remainder(
        &self,
        policy: &Policy,
        id: &str,
        run: &str,
        call: &str,
        remainder: &Remainder,
    ) -> io::Result<()> {
        let (mut log, seal) = (self.make(&self.path("cut", policy, id))?, self.seal()?);
        let Layout { structured, page_size, .. } = remainder.layout();
        log.clear(now())?;
        log.append(&seal.close(&about((run, call, structured, page_size), remainder))?)?;
        log.append(&seal.close(&remainder.text)?)?;
        log.commit(after(policy.remainders.keep))
    }

    /// Another run's remainder is unknown.
    pub fn remainder(&self, policy: &Policy, id: &str, run: &str) -> io::Result<Option<Cut>> {
        let Some(mut log) = Log::open(&self.path("cut", policy, id), now())? else { return Ok(None) };
        let (mut entries, seal) = (log.entries((0, 0), u64::MAX)?, self.seal()?);
        let mut cut = || {
            let [(_, about), (_, text)] = &mut entries[..] else { return None };
            let About(of_run, call, structured, page_size, for_user) =
                serde_json::from_slice(seal.open(about)?).ok()?;
            let remainder = Remainder::from_parts(
                String::from_utf8(seal.open(text)?.into()).ok()?,
                structured,
                page_size,
                for_user,
            )?;
            let left = Duration::from_micros(log.until.saturating_sub(now()));
            (of_run == run).then_some(Cut { call, kept: Some((remainder, left)) })
        };
        Ok(cut())
    }

    pub fn remove_remainder(&self, policy: &Policy, id: &str) {
        let _ = std::fs::remove_file(self.path("cut", policy, id));
    }

    /// Removes what has expired, among the files that nobody has touched for so long.
    pub fn sweep(&self, untouched: Duration) {
        for file in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|about| about.modified()).ok().and_then(|at| at.elapsed().ok());
            if file.path().extension().is_some() && age >= Some(untouched) {
                let _ = Log::remove_if_expired(&file.path(), now());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::RunState;
    use crate::record::state::Fact;

    /// Its entry is a little more than a page.
    fn fact(number: usize) -> Fact {
        Fact::upstreams_own(&format!("{number} {}", "x".repeat(PAGE as usize / 2)))
    }

    fn append(local: &LocalState, owner: Owner, number: usize) -> Option<Position> {
        local.take_in(owner, local.append(owner, vec![Note::Fact(fact(number))]).unwrap()).unwrap()
    }

    fn in_folder(folder: &Path) -> LocalState {
        LocalState { folder: folder.into(), seal: Seal::new("key").unwrap().into() }
    }

    #[test]
    fn the_log_of_no_run_is_written_again_when_it_repeats_itself() {
        let (folder, policy) = (tempfile::tempdir().unwrap(), crate::rewrite::rules::policy(""));
        let (local, states) = (in_folder(folder.path()), [(); 2].map(|()| RunState::new(Default::default())));
        let [a, b] = states.each_ref().map(|state| Owner { policy: &policy, key: "", state });
        append(&local, a, 0);
        let shrinks = |_| {
            let (_, length) = a.state.read_to();
            append(&local, a, 1);
            a.state.read_to().1 < length
        };
        assert!((0..20).any(shrinks));
        local.take_in(b, local.read(b, (0, 0)).unwrap()).unwrap();
        assert!(b.state.facts().has(&fact(0)) && b.state.facts().has(&fact(1)));
    }

    /// The other process writes over 4 MiB, for which the log of no run must not be written again without it.
    #[test]
    fn an_entry_that_follows_many_unread_pages_is_taken_in_after_all_of_them() {
        let (folder, policy) = (tempfile::tempdir().unwrap(), crate::rewrite::rules::policy(""));
        let local = in_folder(folder.path());
        for key in ["run", ""] {
            let states = [(); 2].map(|()| RunState::new(Default::default()));
            let [a, b] = states.each_ref().map(|state| Owner { policy: &policy, key, state });
            (0..5).for_each(|number| assert_eq!(append(&local, a, number), None));
            let mut goes_on = append(&local, b, 5);
            for known in 1..=6 {
                assert!((0..6).all(|number| b.state.facts().has(&fact(number)) == (number < known)), "{key} {known}");
                assert_eq!(goes_on.is_some(), known < 6);
                goes_on = goes_on.and_then(|end| local.take_in(b, local.read(b, end).unwrap()).unwrap());
            }
        }
    }
}
