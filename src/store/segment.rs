//! The files that a process makes in a trace folder or a spool: their names, and who may touch them.
//!
//! A file is locked for as long as it is written. The system drops the lock when its process ends, in whatever way, so a
//! file that can be claimed is finished.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::record::Micros;

/// A database takes a repeated id for a copy, so no two of many millions of processes may share a name.
pub const WRITER_DIGITS: usize = 16;

/// A trace file passes through the first three in order. Each is whole before the one before it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Plain,
    Compressed,
    /// Only a mark for each run that had records here.
    Expired,
    /// Records on their way to a database.
    Spooled,
    /// Empty, since a full disk still takes that: records were lost between the time in its name and its last change.
    Gap,
}

impl Form {
    const ALL: [Self; 5] = [Self::Plain, Self::Compressed, Self::Expired, Self::Spooled, Self::Gap];

    fn ending(self) -> &'static str {
        match self {
            Self::Plain => "jsonl",
            Self::Compressed => "jsonl.gz",
            Self::Expired => "expired.jsonl.gz",
            Self::Spooled => "spool",
            Self::Gap => "gap",
        }
    }

    pub fn next(self) -> Option<Self> {
        match self {
            Self::Plain => Some(Self::Compressed),
            Self::Compressed => Some(Self::Expired),
            Self::Expired | Self::Spooled | Self::Gap => None,
        }
    }
}

/// `TIME-WRITER-NUMBER.ENDING`
#[derive(Clone, Debug)]
pub struct Segment {
    /// The path without its ending.
    stem: PathBuf,
    pub form: Form,
    /// Rounded down to the second.
    pub began: SystemTime,
}

impl Segment {
    /// `None` for a file that tooltap did not name.
    pub fn at(path: &Path) -> Option<Self> {
        let (stem, ending) = path.file_name()?.to_str()?.split_once('.')?;
        let form = Form::ALL.into_iter().find(|form| form.ending() == ending)?;
        let [time, writer, number] = stem.split('-').collect::<Vec<_>>().try_into().ok()?;
        let is_ours = (time.is_ascii() && time.len() == 16)
            && (writer.len() == WRITER_DIGITS && writer.bytes().all(|byte| byte.is_ascii_hexdigit()))
            && number.parse::<u64>().is_ok();
        let time = is_ours
            .then(|| format!("{}-{}-{}:{}:{}", &time[..4], &time[4..6], &time[6..11], &time[11..13], &time[13..]))?;
        Some(Self { stem: path.with_file_name(stem), form, began: humantime::parse_rfc3339(&time).ok()? })
    }

    /// A new file, locked. `count` is how many this writer has made.
    pub fn create(folder: &Path, writer: &str, count: &mut u64, form: Form) -> io::Result<(Self, File)> {
        loop {
            *count += 1;
            let began = SystemTime::now();
            let time = humantime::format_rfc3339_seconds(began).to_string().replace([':', '-'], "");
            let segment = Self { stem: folder.join(format!("{time}-{writer}-{count:06}")), form, began };
            let file = private().append(true).create_new(true).open(segment.path())?;
            // Another process may have claimed it before we could. Where there are no locks, none can.
            if !matches!(lock(&file), Err(TryLockError::WouldBlock)) && segment.path().try_exists()? {
                return Ok((segment, file));
            }
        }
    }

    /// Our files in `folder`, oldest first, each in the earliest form that it has.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        let mut found = BTreeMap::<PathBuf, Self>::new();
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(segment) = Self::at(&entry.path())
                && entry.file_type().is_ok_and(|kind| kind.is_file())
                && found.get(&segment.stem).is_none_or(|other| segment.form < other.form)
            {
                found.insert(segment.stem.clone(), segment);
            }
        }
        Ok(found.into_values().collect())
    }

    /// The files of a spool that have yet to reach its database, oldest first.
    pub fn unshipped(spool: &Path) -> io::Result<Vec<Self>> {
        Ok(Self::list(spool)?.into_iter().filter(|it| matches!(it.form, Form::Spooled | Form::Gap)).collect())
    }

    pub fn name(&self) -> &str {
        self.stem.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn writer(&self) -> &str {
        self.name().split('-').nth(1).unwrap_or_default()
    }

    pub fn path(&self) -> PathBuf {
        self.stem.with_extension(self.form.ending())
    }

    pub fn with(&self, form: Form) -> Self {
        Self { form, ..self.clone() }
    }

    /// Where the next form is put together. Only who has claimed the file writes there.
    pub fn draft(&self) -> PathBuf {
        self.stem.with_extension("part")
    }

    /// Whether `file`, which was made under this name, now has no name at all. Not every file system counts them.
    pub fn is_deleted(&self, file: &File) -> bool {
        cfg_select! {
            unix => { file.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0) && !self.path().exists() }
            _ => { false }
        }
    }

    /// The file, locked; or `None` if it is gone, or a process writes it or has claimed it.
    pub fn claim(&self) -> io::Result<Option<File>> {
        // NFS locks only a file that is open for writing.
        let file = match File::options().read(true).write(true).open(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match lock(&file) {
            Ok(()) => Ok(self.path().try_exists()?.then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// On Windows a lock would keep `score` out too.
fn lock(file: &File) -> Result<(), TryLockError> {
    if cfg!(unix) { file.try_lock() } else { Err(TryLockError::Error(ErrorKind::Unsupported.into())) }
}

/// For a file that only this user may read.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

pub fn create_folder(folder: &Path) -> io::Result<()> {
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)
}

/// A file that is gone already is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn micros(time: SystemTime) -> Micros {
    time.duration_since(UNIX_EPOCH).map_or(0, crate::base::clock::micros)
}
