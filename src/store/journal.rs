//! Appends records to this process's file, moves on to a new one when it is full, and keeps account of what is lost.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::line::Line;
use super::segment::{self, Form, Segment};
use crate::base::clock::now;
use crate::base::random::random_hex;
use crate::record::fault::INCOMPLETE;
use crate::record::{Fault, FaultKind, Micros, Record};

/// While records are refused, this many runs are remembered by name. Past that, only the time of the loss is.
const MOST_MARKS: usize = 100_000;
/// A thread does not hold on to a buffer larger than this.
const KEPT_BUFFER: usize = 64 << 10;

thread_local! {
    static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Journal {
    pub folder: PathBuf,
    pub writer: String,
    /// A file has been closed since this was last cleared.
    pub rotated: AtomicBool,
    /// The bytes in a spool. Whoever empties it sets this right.
    pub backlog: AtomicU64,
    pub lost: AtomicU64,
    limits: Limits,
    records: AtomicU64,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// A record that would take a file past this size goes into a new one.
    pub file: u64,
    /// The files are a spool, and a record that would take it past this size is lost.
    pub spool: Option<u64>,
    /// The records are of runs under way, so a loss may have hit any run of its time.
    pub is_live: bool,
}

struct State {
    segment: Segment,
    file: File,
    size: u64,
    records: u64,
    /// The file ends in part of a line, or has been removed.
    unusable: bool,
    files: u64,
    loss: Option<Loss>,
}

/// An experiment and a run.
type Owner = (Option<String>, Option<String>);

/// What the trace has yet to be told.
struct Loss {
    /// A lost `run` record is kept, since without it the run would not even be counted.
    runs: BTreeMap<Owner, Option<Vec<u8>>>,
    /// Further runs lost records, and only the time of that is known.
    unnamed: bool,
    from: Micros,
    until: Micros,
    /// Stands in for the marks until they are written, in case they never are.
    gap: Option<(Segment, File)>,
}

impl Loss {
    fn begin() -> Self {
        Self { runs: BTreeMap::new(), unnamed: false, from: now(), until: 0, gap: None }
    }
}

impl Limits {
    fn form(self) -> Form {
        if self.spool.is_some() { Form::Spooled } else { Form::Plain }
    }
}

impl Journal {
    pub fn create(folder: &Path, limits: Limits) -> io::Result<Self> {
        segment::create_folder(folder)?;
        let (writer, mut files) = (random_hex(segment::WRITER_DIGITS), 0);
        let (segment, file) = Segment::create(folder, &writer, &mut files, limits.form())?;
        let state = Mutex::new(State { segment, file, size: 0, records: 0, unusable: false, files, loss: None });
        let (rotated, backlog, lost, records) = Default::default();
        Ok(Self { folder: folder.into(), writer, rotated, backlog, lost, limits, records, state })
    }

    pub fn write(&self, record: &Record) {
        LINE.with_borrow_mut(|line| {
            let draft = self.with_line(record, |spelled| {
                let draft = spelled.draft(&self.folder);
                if draft.is_none() {
                    spelled.add_to(line);
                }
                draft
            });
            let length = draft.as_ref().map_or(line.len() as u64, |draft| draft.length);
            let write = |file: &mut File| match draft {
                Some(mut draft) => io::copy(&mut draft.file, file).map(drop),
                None => file.write_all(line),
            };
            let mut state = self.state.lock();
            if let Err(error) = self.room_for(length).and_then(|()| self.append_with(&mut state, length, write)) {
                self.remember(&mut state, record, line);
                drop(state);
                let lost = self.lost.fetch_add(1, Relaxed) + 1;
                if lost.is_power_of_two() {
                    tracing::error!("cannot write the trace, {lost} records lost so far: {error}");
                }
            }
            line.clear();
            line.shrink_to(KEPT_BUFFER);
        });
    }

    /// The record's line, with the next id.
    pub fn line(&self, record: &Record) -> Vec<u8> {
        self.with_line(record, |line| line.bytes())
    }

    fn with_line<T>(&self, record: &Record, spell: impl FnOnce(Line) -> T) -> T {
        let (writer, count) = (&self.writer, self.records.fetch_add(1, Relaxed) + 1);
        spell(Line::new(record, format_args!("{writer}-{count}"), writer))
    }

    fn room_for(&self, length: u64) -> io::Result<()> {
        match self.limits.spool {
            Some(most) if self.backlog.load(Relaxed) + length > most => Err(io::Error::other(format!(
                "the spool is at its limit of {} (--max-spool)",
                bytesize::ByteSize(most)
            ))),
            _ => Ok(()),
        }
    }

    fn append(&self, state: &mut State, line: &[u8]) -> io::Result<()> {
        self.append_with(state, line.len() as u64, |file| file.write_all(line))
    }

    fn append_with(
        &self,
        state: &mut State,
        length: u64,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if state.unusable {
            self.next_file(state)?;
        } else if state.size > 0 && state.size + length > self.limits.file {
            // With no descriptor or inode to spare, a long file is better than a lost record.
            let _ = self.next_file(state);
        }
        if let Err(error) = write(&mut state.file) {
            // Part of a line would spoil the next one too.
            state.unusable = state.file.set_len(state.size).is_err();
            return Err(error);
        }
        (state.size, state.records) = (state.size + length, state.records + 1);
        if self.limits.spool.is_some() {
            self.backlog.fetch_add(length, Relaxed);
        }
        Ok(())
    }

    fn next_file(&self, state: &mut State) -> io::Result<()> {
        self.notice_removal(state);
        segment::create_folder(&self.folder)?;
        let (segment, file) = Segment::create(&self.folder, &self.writer, &mut state.files, self.limits.form())?;
        // A child that is being started shares the descriptor, and would hold the lock for a moment longer.
        let _ = state.file.unlock();
        (state.segment, state.file, state.size, state.records, state.unusable) = (segment, file, 0, 0, false);
        self.rotated.store(true, Relaxed);
        Ok(())
    }

    /// A file that somebody has deleted takes records as before, and nobody will read them.
    fn notice_removal(&self, state: &mut State) {
        if state.unusable || !state.segment.is_deleted(&state.file) {
            return;
        }
        state.unusable = true;
        if state.records > 0 {
            self.lost.fetch_add(state.records, Relaxed);
            tracing::error!(
                "{} was deleted while it was written, with {} records",
                state.segment.path().display(),
                state.records
            );
            let began = segment::micros(state.segment.began);
            let loss = state.loss.get_or_insert_with(Loss::begin);
            (loss.from, loss.until, loss.unnamed) = (loss.from.min(began), now(), true);
        }
    }

    /// Closes the file, unless it is empty.
    pub fn rotate(&self) {
        let mut state = self.state.lock();
        if state.size > 0 && self.next_file(&mut state).is_err() && self.limits.spool.is_some() {
            // Only shipping this file can make room for the next.
            let _ = state.file.unlock();
            (state.size, state.unusable) = (0, true);
        }
    }

    /// Lets go of the file, and leaves no empty one behind. A later record would begin another.
    pub fn release(&self) {
        let mut state = self.state.lock();
        if state.size == 0 && !state.unusable {
            let _ = segment::remove(&state.segment.path());
        }
        let _ = state.file.unlock();
        (state.size, state.unusable) = (0, true);
        // Runs that are still unmarked will stay so, and the gap is shipped in their place.
        state.loss = None;
    }

    /// Whether the spool holds a file of this process's.
    pub fn has_spooled(&self) -> bool {
        let is_ours = |it: &Segment| it.writer() == self.writer;
        self.limits.spool.is_some() && Segment::unshipped(&self.folder).is_ok_and(|all| all.iter().any(is_ours))
    }

    fn remember(&self, state: &mut State, record: &Record, line: &[u8]) {
        let loss = state.loss.get_or_insert_with(Loss::begin);
        loss.until = now();
        let (experiment, run) = record.owner();
        let owner = (experiment.map(String::from), run.map(String::from));
        if loss.runs.len() < MOST_MARKS || loss.runs.contains_key(&owner) {
            let head = loss.runs.entry(owner).or_default();
            if matches!(record, Record::Run(_)) {
                *head = Some(line.into());
            }
        } else {
            loss.unnamed = true;
        }
        if loss.gap.is_none() && self.limits.is_live {
            loss.gap = Segment::create(&self.folder, &self.writer, &mut state.files, Form::Gap).ok();
        }
        if let Some((_, file)) = &loss.gap {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    /// Marks the runs that lost a record, as far as there is room by now.
    pub fn mark(&self) {
        while self.room_for(1024).is_ok() && self.mark_one().is_ok_and(|more| more) {}
    }

    /// The last chance to mark them. A spool's limit does not count now, and a new file may take what this one refuses.
    pub fn mark_at_last(&self) {
        let mut is_new = false;
        loop {
            match self.mark_one() {
                Ok(false) => break,
                Ok(true) => is_new = false,
                Err(_) if !is_new && self.next_file(&mut self.state.lock()).is_ok() => is_new = true,
                Err(error) => {
                    tracing::error!("cannot mark the runs that lost records: {error}");
                    break;
                }
            }
        }
        let lost = self.lost.load(Relaxed);
        if lost > 0 {
            tracing::error!("the trace lost {lost} records in all");
        }
    }

    /// Whether there may be more to do. The lock is held for one run only, so that traffic gets its turns.
    fn mark_one(&self) -> io::Result<bool> {
        let mut state = self.state.lock();
        self.notice_removal(&mut state);
        let Some(mut loss) = state.loss.take() else { return Ok(false) };
        let marked = if let Some(mut first) = loss.runs.first_entry() {
            let (experiment, run) = first.key().clone();
            let fault = Fault { run, experiment, at_us: Some(now()), ..Fault::new(FaultKind::Incomplete, INCOMPLETE) };
            let lines = [self.line(&Record::Fault(fault)), first.get_mut().clone().unwrap_or_default()];
            self.append(&mut state, &lines.concat()).map(|()| drop(first.remove()))
        } else if loss.unnamed {
            self.append(&mut state, &self.line(&gap(loss.from, loss.until))).map(|()| loss.unnamed = false)
        } else {
            return loss.gap.map_or(Ok(()), |(gap, _)| segment::remove(&gap.path())).map(|()| false);
        };
        state.loss = Some(loss);
        marked.map(|()| true)
    }
}

fn gap(from: Micros, until: Micros) -> Record {
    Record::Fault(Fault { at_us: Some(from), until_us: Some(until), ..Fault::new(FaultKind::Incomplete, INCOMPLETE) })
}

/// The line that a file of the form `Gap` stands for. If the file is gone, the loss ended no later than now.
pub fn gap_line(segment: &Segment) -> Vec<u8> {
    let until = segment.path().metadata().and_then(|about| about.modified()).map_or_else(|_| now(), segment::micros);
    Line::new(&gap(segment::micros(segment.began), until), format_args!("{}", segment.name()), segment.writer()).bytes()
}
