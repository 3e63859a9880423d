//! Reads traces: `.jsonl` and `.jsonl.gz` files, and folders searched for them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::record::{Record, Sink, VERSION};

/// The trace files among `traces`, each once.
pub fn files(traces: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for trace in traces {
        let cannot = || format!("cannot read the trace {}", trace.display());
        let mut found = 0;
        for entry in walkdir::WalkDir::new(trace).follow_links(true) {
            let entry = entry.with_context(cannot)?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if !entry.file_type().is_dir()
                && (entry.depth() == 0 || name.ends_with(".jsonl") || name.ends_with(".jsonl.gz"))
            {
                // A pipe has no canonical path.
                files.insert(entry.path().canonicalize().unwrap_or_else(|_| entry.into_path()));
                found += 1;
            }
        }
        if found == 0 {
            bail!("{} holds no .jsonl or .jsonl.gz file", trace.display());
        }
    }
    Ok(files)
}

/// Reads one file, as `wrap` passes its bytes on.
pub fn read<R: Read + 'static>(path: &Path, wrap: impl FnOnce(File) -> R, into: &mut impl Sink) -> Result<()> {
    let cannot = || format!("cannot read the trace {}", path.display());
    let file = wrap(File::open(path).with_context(cannot)?);
    let bytes: Box<dyn Read> = match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        true => Box::new(flate2::read::MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let (mut lines, mut line) = (BufReader::with_capacity(1 << 16, text), Vec::new());
    into.begin_file(path.parent().and_then(|folder| super::key::read(folder).ok()));
    for number in 1.. {
        line.clear();
        let cut_short = match lines.read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(_) => false,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
            Err(error) => return Err(error).with_context(cannot),
        };
        let place = || format!("{}, line {number}", path.display());
        match parse(line.trim_ascii()) {
            Ok(record) if !cut_short => record.into_iter().for_each(|record| into.add(record, line.trim_ascii())),
            Err(error) if !cut_short && (line.ends_with(b"\n") || !error.is_eof()) => {
                let cause = error.to_string();
                bail!("{}: {}", place(), cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause));
            }
            _ => {
                into.warn(format!("{} is cut short, and was left out", place()));
                break;
            }
        }
    }
    Ok(())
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
    // Most lines are calls, and open like this; reading those once halves the time.
    if line.starts_with(br#"{"v":1,"kind":"call","#) {
        return Record::read("call", line);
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
