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

/// Entries of a log as they stand in its file.
type Sealed = Vec<(Position, Vec<u8>)>;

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

    /// The entries of a run's log that are new to this process. The log then lasts as long again.
    pub fn read(&self, owner: Owner) -> io::Result<Sealed> {
        let Some(mut log) = Log::open(&self.path("log", owner.policy, owner.key), now())? else {
            return Ok(Vec::new());
        };
        // With a hundredth to spare, most calls need not write.
        let lasts = owner.policy.state_lasts();
        if log.until < after(lasts) {
            log.commit(after(lasts.saturating_add(lasts / 100)))?;
        }
        log.entries(owner.state.read_to())
    }

    /// Appends notes to a run's log, and reads the log on to them.
    pub fn append(&self, owner: Owner, mut notes: Vec<Note>) -> io::Result<Vec<Entry>> {
        let mut log = self.make(&self.path("log", owner.policy, owner.key))?;
        if owner.key.is_empty() && log.length as usize > MOST_UNASSIGNED + 2 * owner.state.facts().bytes() {
            notes = owner.state.facts().all().map(Note::Fact).chain(notes).collect();
            log.clear(now())?;
        }
        let (earlier, author) = (log.entries(owner.state.read_to())?, owner.state.author());
        log.append(&self.seal()?.close(&spelled(&(&author, &notes)))?)?;
        log.commit(after(owner.policy.state_lasts()))?;
        let appended = Entry { position: log.end(), author, notes };
        drop(log);
        Ok(self.open(earlier)?.into_iter().chain([appended]).collect())
    }

    /// Those under another key are passed over. They came with a folder that was copied.
    pub fn open(&self, sealed: Sealed) -> io::Result<Vec<Entry>> {
        let entry = |(position, mut sealed): (_, Vec<u8>)| {
            let read = self.seal()?.open(&mut sealed).map(serde_json::from_slice).transpose()?;
            let (author, notes) = read.unwrap_or_default();
            Ok(Entry { position, author, notes })
        };
        sealed.into_iter().map(entry).collect()
    }

    /// What the first process offered for `key`, unless nobody has asked since for the policy's idle time.
    pub fn agree(&self, policy: &Policy, key: &str, offer: &str) -> io::Result<String> {
        let (mut log, seal) = (self.make(&self.path("agreed", policy, key))?, self.seal()?);
        let mut entries = log.entries((0, 0))?.into_iter();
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
        let (mut entries, seal) = (log.entries((0, 0))?, self.seal()?);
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
