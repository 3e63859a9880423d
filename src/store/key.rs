//! The key of the digests that stand for secrets. It lies beside the trace files, not in them, so that a file can be
//! passed on without the means to test guesses against it.

use std::io::{self, Write};
use std::path::Path;

use crate::base::random::random_hex;
use crate::record::redact::Redactor;

const FILE: &str = ".tooltap-key";
pub const VARIABLE: &str = "TOOLTAP_TRACE_KEY";

pub fn secret_from_environment() -> Option<String> {
    std::env::var(VARIABLE).ok().filter(|key| !key.is_empty())
}

pub fn from_environment() -> Option<Redactor> {
    secret_from_environment().map(|key| Redactor::new(key.as_bytes()))
}

pub fn secret(folder: &Path) -> io::Result<String> {
    std::fs::read(folder.join(FILE)).map(|key| String::from_utf8_lossy(key.trim_ascii()).into_owned())
}

pub fn read(folder: &Path) -> io::Result<Redactor> {
    secret(folder).map(|secret| Redactor::new(secret.as_bytes()))
}

pub fn new_secret() -> String {
    random_hex(64)
}

/// Gives the folder this key, unless it has one. Of several processes that start at once, one does and all use it.
pub fn keep(folder: &Path, secret: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{secret}")?;
    match file.persist_noclobber(folder.join(FILE)) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

pub fn read_or_make(folder: &Path) -> io::Result<Redactor> {
    let known = from_environment().or_else(|| read(folder).ok());
    known.map_or_else(|| keep(folder, &new_secret()).and_then(|()| read(folder)), Ok)
}
