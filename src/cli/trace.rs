//! Where a proxy records, as its flags say.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::log::note;
use crate::store::postgres::Database;
use crate::store::write::Writer;

const ROTATE_AT: ByteSize = ByteSize::mib(128);
const MOST_SPOOL: ByteSize = ByteSize::gib(1);

#[derive(Default, clap::Args)]
pub struct TraceOptions {
    /// The folder, or the postgres:// URL, to record into [default: tooltap/traces in the user's data folder]
    #[arg(long, value_name = "DIR|URL")]
    trace: Option<PathBuf>,
    /// Close a trace file at this size, and compress it [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    trace_rotate: Option<ByteSize>,
    /// Delete records when they are this old, such as 30d [default: never]
    #[arg(long, value_name = "TIME", value_parser = retention)]
    trace_keep: Option<Duration>,
    /// Where records wait for PostgreSQL [default: under tooltap/spool in the user's data folder]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Records that would take the spool past this size are lost, and counted [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_spool: Option<ByteSize>,
    #[arg(skip)]
    needs_folder: bool,
}

fn size(text: &str) -> Result<ByteSize, String> {
    text.parse()
        .ok()
        .filter(|size| *size >= ByteSize::kib(1))
        .ok_or("write a size of 1KiB or more, such as 64MiB".into())
}

fn retention(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.as_secs() > 0);
    time.ok_or("write a time of 1s or more, such as 12h or 30d".into())
}

pub fn default_trace() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("there is no data folder; name a trace folder")?.join("tooltap/traces"))
}

/// One for each database, so that no record is shipped to another.
pub fn default_spool(database: &Database) -> Result<PathBuf> {
    let data = dirs::data_local_dir().context("there is no data folder; name a folder with --spool")?;
    Ok(data.join("tooltap/spool").join(database.digest()))
}

impl TraceOptions {
    pub fn folder(folder: PathBuf) -> Self {
        Self { trace: Some(folder), needs_folder: true, ..Self::default() }
    }

    /// What `score` is given to read these records.
    pub fn source(&self) -> Result<PathBuf> {
        self.trace.clone().map_or_else(default_trace, Ok)
    }

    /// Must be called within the runtime.
    pub async fn open(&self) -> Result<Writer> {
        // Past a limit on the size of files, a write is then refused as on a full disk, and does not end the process.
        #[cfg(unix)]
        drop(tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into())?);
        let source = self.source()?;
        match Database::named_by(&source)? {
            Some(database) => self.open_database(database).await,
            None => self.open_folder(&source),
        }
    }

    fn open_folder(&self, folder: &Path) -> Result<Writer> {
        ensure!(self.spool.is_none() && self.max_spool.is_none(), "--spool and --max-spool need --trace postgres://…");
        if self.trace.is_none() {
            note(&format!("tooltap: recording to {}", folder.display()));
        }
        Writer::rotating(folder, self.trace_rotate.unwrap_or(ROTATE_AT).0, self.trace_keep)
            .with_context(|| format!("cannot write a trace in {}", folder.display()))
    }

    async fn open_database(&self, database: Database) -> Result<Writer> {
        ensure!(!self.needs_folder, "here --trace takes a folder, not a URL");
        ensure!(self.trace_rotate.is_none(), "--trace-rotate is for a folder, and --trace names a database");
        let spool = self.spool.clone().map_or_else(|| default_spool(&database), Ok)?;
        let writer =
            Writer::shipping(database, &spool, self.max_spool.unwrap_or(MOST_SPOOL).0, self.trace_keep).await?;
        if self.spool.is_none() {
            note(&format!("tooltap: spooling in {}", spool.display()));
        }
        Ok(writer)
    }
}
