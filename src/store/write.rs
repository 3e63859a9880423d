//! Writes a trace. Each process has files of its own, so that any number can share a folder, and a thread of its own for
//! all that may take time.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::journal::{Journal, Limits};
use super::postgres::{self, Database};
use super::upkeep;
use crate::record::Record;

/// How long an ending process waits for its thread. What is left undone, the next process does.
const CLOSE_WITHIN: Duration = Duration::from_secs(3);
/// After a failure, a file of the spool is sent again from its start.
const SPOOL_FILE: u64 = 4 << 20;

pub struct Writer {
    journal: Arc<Journal>,
    /// Tells the thread to finish.
    closing: CancellationToken,
    /// The thread has finished, or there is none.
    closed: CancellationToken,
}

impl Writer {
    /// For a command that writes one file and ends.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let writer = Self::new(folder, Limits { file: u64::MAX, spool: None, is_live: false })?;
        writer.closed.cancel();
        Ok(writer)
    }

    /// For a proxy. Files are closed at `size` and compressed, and expire after `keep`.
    pub fn rotating(folder: &Path, size: u64, keep: Option<Duration>) -> io::Result<Self> {
        let writer = Self::new(folder, Limits { file: size, spool: None, is_live: true })?;
        writer.spawn(move |journal, closing| upkeep::run(journal, keep, closing))?;
        Ok(writer)
    }

    /// For a proxy. Records go through the folder `spool`, which holds `most` bytes, and their rows expire after `keep`.
    pub async fn shipping(database: Database, spool: &Path, most: u64, keep: Option<Duration>) -> Result<Self> {
        let cannot = format!("cannot record to {database}");
        let writer = Self::new(spool, Limits { file: SPOOL_FILE, spool: Some(most), is_live: true })
            .with_context(|| format!("cannot write a spool in {}", spool.display()))?;
        let (started, start) = tokio::sync::oneshot::channel();
        writer.spawn(move |journal, closing| postgres::ship(database, keep, started, journal, closing))?;
        start.await?.context(cannot).map(|()| writer)
    }

    fn new(folder: &Path, limits: Limits) -> io::Result<Self> {
        let (closing, closed) = Default::default();
        Ok(Self { journal: Arc::new(Journal::create(folder, limits)?), closing, closed })
    }

    fn spawn<F: Future<Output = ()>>(
        &self,
        work: impl FnOnce(Arc<Journal>, CancellationToken) -> F + Send + 'static,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (journal, closing, closed) = (self.journal.clone(), self.closing.clone(), self.closed.clone().drop_guard());
        let thread = move || {
            runtime.block_on(work(journal, closing));
            drop(closed);
        };
        std::thread::Builder::new().name("trace".into()).spawn(thread).map(drop)
    }

    /// Hands the record to the operating system. If that refuses it, traffic goes on and the loss is counted.
    pub fn write(&self, record: &Record) {
        self.journal.write(record);
    }

    /// Where this process keeps its files.
    pub fn folder(&self) -> &Path {
        &self.journal.folder
    }

    /// The process is about to end.
    pub async fn close(&self) {
        self.journal.mark_at_last();
        self.closing.cancel();
        let _ = tokio::time::timeout(CLOSE_WITHIN, self.closed.cancelled()).await;
        if self.journal.has_spooled() {
            tracing::warn!(
                "records are left in {}; the next proxy with that spool ships them",
                self.folder().display()
            );
        }
    }

    /// Bytes of records that have yet to reach a database.
    pub fn backlog(&self) -> u64 {
        self.journal.backlog.load(Relaxed)
    }

    pub fn lost(&self) -> u64 {
        self.journal.lost.load(Relaxed)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
