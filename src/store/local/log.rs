//! A file of entries that processes append to, each under a lock, and that expires.
//!
//! Its head says how long it is, and is written after an entry. So a process that is killed leaves no half of one.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::engine::Position;
use crate::record::Micros;

const HEAD: u64 = 24;

/// It holds the lock until it is dropped.
pub struct Log {
    file: File,
    /// When it last started from nothing.
    born: Micros,
    pub until: Micros,
    pub length: u64,
}

/// For a file that only its user can read.
pub fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true);
    options
}

impl Log {
    /// `None` if there is none, or it has expired.
    pub fn open(path: &Path, now: Micros) -> io::Result<Option<Self>> {
        match Self::lock(path, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            log => Ok(Some(log?).filter(|log| log.until > now)),
        }
    }

    /// One that has expired starts again.
    pub fn open_or_make(path: &Path, now: Micros) -> io::Result<Self> {
        let mut log = Self::lock(path, true)?;
        if log.until <= now {
            log.clear(now)?;
        }
        Ok(log)
    }

    pub fn remove_if_expired(path: &Path, now: Micros) -> io::Result<()> {
        let log = Self::lock(path, false)?;
        if log.until <= now { std::fs::remove_file(path) } else { Ok(()) }
    }

    fn lock(path: &Path, create: bool) -> io::Result<Self> {
        let mut file = options().create(create).open(path)?;
        file.lock()?;
        let about = file.metadata()?;
        // Another process removed it while this one waited for the lock.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::nlink(&about) == 0 {
            return Self::lock(path, create);
        }
        let mut head = [[0; 8]; 3];
        if about.len() >= HEAD {
            file.read_exact(head.as_flattened_mut())?;
        }
        let [born, until, length] = head.map(u64::from_le_bytes);
        Ok(Self { file, born, until, length: length.min(about.len()).max(HEAD) })
    }

    pub fn clear(&mut self, now: Micros) -> io::Result<()> {
        self.born = now.max(self.born.saturating_add(1));
        // Most logs are new, and cutting even an empty file is a write to the file system's journal.
        if std::mem::replace(&mut self.length, HEAD) > HEAD { self.file.set_len(HEAD) } else { Ok(()) }
    }

    /// Makes what was appended count, and keeps the log for at least so long.
    pub fn commit(&mut self, until: Micros) -> io::Result<()> {
        self.until = self.until.max(until);
        self.file.rewind()?;
        self.file.write_all([self.born, self.until, self.length].map(u64::to_le_bytes).as_flattened())
    }

    pub fn append(&mut self, entry: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.length))?;
        // A short entry is joined with its length, and a long one is not copied.
        let mut file = BufWriter::new(&self.file);
        file.write_all(&(entry.len() as u64).to_le_bytes()).and_then(|()| file.write_all(entry))?;
        file.flush()?;
        self.length += 8 + entry.len() as u64;
        Ok(())
    }

    /// The position of the last entry.
    pub fn end(&self) -> Position {
        (self.born, self.length)
    }

    /// The entries that follow a position, each with its own. It stops once it has `enough` bytes.
    pub fn entries(&mut self, after: Position, enough: u64) -> io::Result<Vec<(Position, Vec<u8>)>> {
        let start = if after.0 == self.born { after.1 } else { HEAD };
        let (mut entries, mut size, mut at) = (Vec::new(), [0; 8], start);
        while at + 8 <= self.length && at - start < enough {
            self.file.seek(SeekFrom::Start(at))?;
            self.file.read_exact(&mut size)?;
            let mut entry = vec![0; u64::from_le_bytes(size).min(self.length - at - 8) as usize];
            self.file.read_exact(&mut entry)?;
            at += 8 + entry.len() as u64;
            entries.push(((self.born, at), entry));
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_counts_once_it_is_committed_and_until_the_log_expires() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let write = |entry: &str, now, until: Option<Micros>| {
            let mut log = Log::open_or_make(&path, now).unwrap();
            log.append(entry.as_bytes()).unwrap();
            until.inspect(|until| log.commit(*until).unwrap());
        };
        let read = |after, now| Log::open(&path, now).unwrap().map(|mut log| log.entries(after, u64::MAX).unwrap());
        write("one", 1, Some(10));
        write("its writer was killed", 2, None);
        write("two", 3, Some(5));
        let entries = read((0, 0), 9).unwrap();
        assert_eq!(Vec::from_iter(entries.iter().map(|it| &it.1[..])), [b"one", b"two"]);
        assert_eq!(read(entries[0].0, 9).unwrap(), entries[1..]);
        assert_eq!(read((0, 0), 10), None);
        write("anew", 11, Some(20));
        let anew = read(entries[1].0, 12).unwrap();
        assert!(anew.len() == 1 && anew[0].0 > entries[1].0);
        Log::remove_if_expired(&path, 19).unwrap();
        assert!(path.exists());
        Log::remove_if_expired(&path, 20).unwrap();
        assert!(!path.exists());
    }
}
