//! Where a proxy records, as its flags say.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::note;
use crate::store::write::Writer;

const ROTATE_AT: ByteSize = ByteSize::mib(128);

#[derive(Default, clap::Args)]
pub struct TraceOptions {
    /// The folder to record into [default: tooltap/traces in the user's data folder]
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
    /// Close a trace file at this size, and compress it [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    trace_rotate: Option<ByteSize>,
    /// Delete records when they are this old, such as 30d [default: never]
    #[arg(long, value_name = "TIME", value_parser = retention)]
    trace_keep: Option<Duration>,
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

impl TraceOptions {
    pub fn folder(folder: PathBuf) -> Self {
        Self { trace: Some(folder), ..Self::default() }
    }

    /// What `score` is given to read these records.
    pub fn source(&self) -> Result<PathBuf> {
        self.trace.clone().map_or_else(default_trace, Ok)
    }

    /// Must be called within the runtime.
    pub async fn open(&self) -> Result<Writer> {
        let folder = self.source()?;
        ensure!(!folder.to_string_lossy().contains("://"), "--trace takes a folder, not a URL");
        if self.trace.is_none() {
            note(&format!("tooltap: recording to {}", folder.display()));
        }
        // Past a limit on the size of files, a write is then refused as on a full disk, and does not end the process.
        #[cfg(unix)]
        drop(tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into())?);
        Writer::rotating(&folder, self.trace_rotate.unwrap_or(ROTATE_AT).0, self.trace_keep)
            .with_context(|| format!("cannot write a trace in {}", folder.display()))
    }
}
