//! Where a proxy records, as its flags say.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::note;
use crate::store::write::Writer;

#[derive(clap::Args)]
pub struct TraceOptions {
    /// The folder to record into [default: tooltap/traces in the user's data folder]
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
}

pub fn default_trace() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("there is no data folder; name a trace folder")?.join("tooltap/traces"))
}

impl TraceOptions {
    pub fn folder(folder: PathBuf) -> Self {
        Self { trace: Some(folder) }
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
        Writer::create(&folder).with_context(|| format!("cannot write a trace in {}", folder.display()))
    }
}
