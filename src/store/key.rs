//! The key of the digests that stand for secrets. It lies beside the trace files, not in them, so that a file can be
//! passed on without the means to test guesses against it.

use std::io::{self, Write};
use std::path::Path;

use crate::record::redact::Redactor;

const FILE: &str = ".tooltap-key";
const VARIABLE: &str = "TOOLTAP_TRACE_KEY";

pub fn from_environment() -> Option<Redactor> {
    std::env::var(VARIABLE).ok().filter(|key| !key.is_empty()).map(|key| Redactor::new(key.as_bytes()))
}

pub fn read(folder: &Path) -> io::Result<Redactor> {
    std::fs::read(folder.join(FILE)).map(|key| Redactor::new(key.trim_ascii()))
}

/// Of several processes that start at once, one makes the key and all use it.
pub fn read_or_make(folder: &Path) -> io::Result<Redactor> {
    if let Some(redactor) = from_environment().or_else(|| read(folder).ok()) {
        return Ok(redactor);
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", super::random_hex(64))?;
    match file.persist_noclobber(folder.join(FILE)) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => read(folder),
    }
}
