//! A record as a line of a trace.

use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use serde::Serialize;

use crate::record::{Record, VERSION};

/// `v` and `kind` come first, which readers are quick with.
#[derive(Serialize)]
pub struct Line<'a> {
    v: u32,
    #[serde(flatten)]
    record: &'a Record,
    id: Arguments<'a>,
    writer: &'a str,
}

/// A line in a file that has no name.
pub struct Draft {
    pub file: File,
    pub length: u64,
}

impl<'a> Line<'a> {
    pub fn new(record: &'a Record, id: Arguments<'a>, writer: &'a str) -> Self {
        Self { v: VERSION, record, id, writer }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.add_to(&mut bytes);
        bytes
    }

    pub fn add_to(&self, bytes: &mut Vec<u8>) {
        self.write(bytes).expect("a record has only string keys, and memory takes any write");
    }

    /// Only for a record with long handles, whose line may be many times the size of its result.
    pub fn draft(&self, folder: &Path) -> Option<Draft> {
        let Record::Call(call) = self.record else { return None };
        call.shown.as_ref().filter(|shown| shown.as_short().is_none())?;
        let mut file = tempfile::tempfile_in(folder).ok()?;
        self.write(BufWriter::new(&file)).ok()?;
        let length = file.stream_position().ok()?;
        file.rewind().ok()?;
        Some(Draft { file, length })
    }

    fn write(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut out, self)?;
        out.write_all(b"\n")?;
        out.flush()
    }
}
