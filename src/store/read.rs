//! Reads the lines of a trace into records.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::record::{Record, Sink, VERSION};

/// A way past parsing a line in full. `skim` runs on the parser's thread; `take` gets what it gave, and the line, and
/// says whether that dealt with it.
pub struct Shortcut<'a, S, T> {
    pub skim: &'a (dyn Fn(&[u8]) -> Option<T> + Sync),
    pub take: fn(&mut S, T, &[u8]) -> bool,
}

/// Reads one file or database, which messages call `name`.
pub fn read<S: Sink, T: Send>(name: &str, bytes: Box<dyn Read>, shortcut: &Shortcut<S, T>, into: &mut S) -> Result<()> {
    let cannot = || format!("cannot read the trace {name}");
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut text = BufReader::with_capacity(1 << 16, text);
    let (to_parser, batches) = std::sync::mpsc::channel::<Batch>();
    let (from_parser, parsed) = std::sync::mpsc::channel();
    std::thread::scope(move |scope| {
        // One batch is parsed while the one before it is taken in and the one after it is read.
        let skim = shortcut.skim;
        scope
            .spawn(move || batches.into_iter().try_for_each(|batch| from_parser.send((batch.parse(skim), batch)).ok()));
        let (mut number, mut ended) = (0, false);
        for round in 0.. {
            let last = ended;
            if !last {
                let batch = Batch::read(&mut text, &mut number).with_context(cannot)?;
                ended = batch.is_last;
                to_parser.send(batch)?;
            }
            if round > 0 {
                let (records, batch) = parsed.recv()?;
                batch.hand_over(records, name, shortcut, into)?;
            }
            if last {
                break;
            }
        }
        Ok(())
    })
}

/// Lines of a file, each with its number.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    lines: Vec<(u64, std::ops::Range<usize>)>,
    is_last: bool,
    /// The line within which a compressed file broke off.
    cut_short: Option<u64>,
}

enum Parsed<T> {
    Skimmed(T),
    Whole(serde_json::Result<Option<Record>>),
}

impl Batch {
    const BYTES: usize = 256 << 10;

    fn read(text: &mut impl BufRead, number: &mut u64) -> std::io::Result<Self> {
        let mut batch = Self { bytes: Vec::with_capacity(Self::BYTES + (16 << 10)), ..Default::default() };
        while batch.bytes.len() < Self::BYTES && !batch.is_last {
            let start = batch.bytes.len();
            *number += 1;
            match text.read_until(b'\n', &mut batch.bytes) {
                Ok(0) => batch.is_last = true,
                Ok(_) => {
                    batch.lines.push((*number, start..batch.bytes.len()));
                    // The rest of a line that is still being written must not be read as a line of its own.
                    batch.is_last = !batch.bytes.ends_with(b"\n");
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    (batch.is_last, batch.cut_short) = (true, Some(*number))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(batch)
    }

    fn parse<T>(&self, skim: impl Fn(&[u8]) -> Option<T>) -> Vec<Parsed<T>> {
        let lines = self.lines.iter().map(|(_, line)| self.bytes[line.clone()].trim_ascii());
        lines.map(|line| skim(line).map_or_else(|| Parsed::Whole(parse(line)), Parsed::Skimmed)).collect()
    }

    fn hand_over<S: Sink, T>(
        &self,
        records: Vec<Parsed<T>>,
        name: &str,
        shortcut: &Shortcut<S, T>,
        into: &mut S,
    ) -> Result<()> {
        let mut torn = self.cut_short;
        for ((number, line), record) in self.lines.iter().zip(records) {
            let line = &self.bytes[line.clone()];
            let record = match record {
                Parsed::Whole(record) => record,
                Parsed::Skimmed(skimmed) => match (shortcut.take)(into, skimmed, line.trim_ascii()) {
                    true => continue,
                    false => parse(line.trim_ascii()),
                },
            };
            match record {
                Ok(record) => record.into_iter().for_each(|record| into.add(record, line.trim_ascii())),
                // After a power cut, what was never written reads as zeros.
                Err(error) if line.ends_with(b"\n") || !(error.is_eof() || line.ends_with(b"\0")) => {
                    let cause = error.to_string();
                    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                    let hint = match error.is_data() {
                        true => format!("at column {}", error.column()),
                        false => "a trace has one JSON object on each line".into(),
                    };
                    bail!("{name}, line {number}: {} ({hint})", cause.replace("expected f64", "expected a number"));
                }
                Err(_) => torn = Some(*number),
            }
        }
        torn.into_iter().for_each(|number| into.warn(format!("{name}, line {number} is cut short, and was left out")));
        Ok(())
    }
}

/// The run of a call, if it can be told from how the line opens.
pub fn run_of_call(line: &[u8]) -> Option<&str> {
    string_after(br#"{"v":1,"kind":"call","run":""#, line)
}

/// The rest of the string that `opening` begins, unless it has an escape.
fn string_after<'a>(opening: &[u8], line: &'a [u8]) -> Option<&'a str> {
    let rest = line.strip_prefix(opening)?;
    let end = memchr::memchr2(b'"', b'\\', rest).filter(|&end| rest[end] == b'"')?;
    str::from_utf8(&rest[..end]).ok()
}

/// `None` for a blank line or a kind that we do not know.
fn parse(line: &[u8]) -> serde_json::Result<Option<Record>> {
    #[derive(Deserialize)]
    #[serde(expecting = "a record: one JSON object on each line")]
    struct Head<'a> {
        v: f64,
        #[serde(borrow)]
        kind: Option<std::borrow::Cow<'a, str>>,
    }
    if line.is_empty() {
        return Ok(None);
    }
    // Most lines open like this, and reading those once halves the time.
    if let Some(kind) = string_after(br#"{"v":1,"kind":""#, line)
        && let Some(record) = Record::read(kind, line)?
    {
        return Ok(Some(record));
    }
    let head: Head = serde_json::from_slice(line)?;
    if head.v != f64::from(VERSION) {
        return Err(serde::de::Error::custom(format!(
            "trace version {} is unknown; this tooltap reads version {VERSION}",
            head.v
        )));
    }
    Record::read(&head.kind.ok_or_else(|| serde::de::Error::missing_field("kind"))?, line)
}
