//! Writes a trace. Each process has a file of its own, so that any number can share a folder with no lock.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Serialize;

use crate::record::{Fault, Record, VERSION};

/// While the disk refuses records, this many runs are remembered, to be flagged when it takes them again.
const MOST_FLAGS: usize = 100_000;

pub struct Writer {
    name: String,
    folder: std::path::PathBuf,
    count: AtomicU64,
    sink: Mutex<Sink>,
}

struct Sink {
    file: File,
    size: u64,
    lost: u64,
    /// The experiments and runs that lost a record.
    incomplete: BTreeSet<(Option<String>, Option<String>)>,
}

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    #[serde(flatten)]
    record: &'a Record,
    id: std::fmt::Arguments<'a>,
    writer: &'a str,
}

impl Writer {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (mut folders, mut options) = (DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
            folders.mode(0o700);
            options.mode(0o600);
        }
        folders.recursive(true).create(folder)?;
        let name = super::random_hex(12);
        let began = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace([':', '-'], "");
        let file = options.append(true).create_new(true).open(folder.join(format!("{began}-{name}.jsonl")))?;
        let sink = Sink { file, size: 0, lost: 0, incomplete: BTreeSet::new() };
        Ok(Self { name, folder: folder.into(), count: AtomicU64::new(0), sink: Mutex::new(sink) })
    }

    /// Hands the record to the operating system. If that refuses it, traffic goes on and the loss is counted.
    pub fn write(&self, record: &Record) {
        let line = self.line(record);
        let mut sink = self.sink.lock();
        if let Err(error) = sink.append(&line) {
            sink.lost += 1;
            if sink.lost.is_power_of_two() {
                tracing::error!("cannot write the trace, {} records lost so far: {error}", sink.lost);
            }
            if sink.incomplete.len() < MOST_FLAGS {
                let (experiment, run) = record.owner();
                sink.incomplete.insert((experiment.map(String::from), run.map(String::from)));
            }
            return;
        }
        while let Some((experiment, run)) = sink.incomplete.first().cloned() {
            let fault = Fault { fault: crate::record::INCOMPLETE.into(), run, experiment, at_us: Some(super::now()) };
            if sink.append(&self.line(&Record::Fault(fault))).is_err() {
                break;
            }
            sink.incomplete.pop_first();
        }
    }

    /// Where this process keeps its files.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The process is about to end.
    pub async fn close(&self) {}

    /// Bytes of records that have yet to reach a database.
    pub fn backlog(&self) -> u64 {
        0
    }

    pub fn lost(&self) -> u64 {
        self.sink.lock().lost
    }

    fn line(&self, record: &Record) -> Vec<u8> {
        let count = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let mut line = Vec::with_capacity(1024);
        serde_json::to_writer(
            &mut line,
            &Line { v: VERSION, record, id: format_args!("{}-{count}", self.name), writer: &self.name },
        )
        .expect("a record has only string keys");
        line.push(b'\n');
        line
    }
}

impl Sink {
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        // Part of a line would spoil the next one too.
        self.file.write_all(line).inspect_err(|_| drop(self.file.set_len(self.size)))?;
        self.size += line.len() as u64;
        Ok(())
    }
}
