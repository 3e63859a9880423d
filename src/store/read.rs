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

/// Reads one file, as `wrap` passes its bytes on. Each line is offered to `shortcut` first, which says if it dealt with it.
pub fn read<R: Read + 'static, S: Sink>(
    path: &Path,
    wrap: impl FnOnce(File) -> R,
    shortcut: impl Fn(&mut S, &[u8]) -> bool,
    into: &mut S,
) -> Result<()> {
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
        if !cut_short && shortcut(into, line.trim_ascii()) {
            continue;
        }
        let place = || format!("{}, line {number}", path.display());
        match parse(line.trim_ascii()) {
            Ok(record) if !cut_short => record.into_iter().for_each(|record| into.add(record, line.trim_ascii())),
            // After a power cut, what was never written reads as zeros.
            Err(error) if !cut_short && (line.ends_with(b"\n") || !(error.is_eof() || line.ends_with(b"\0"))) => {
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
