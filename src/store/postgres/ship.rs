//! Carries a spool into the database.
//!
//! A file is removed only when all its records are committed, and the database drops a record whose id it has. So any
//! process may ship any finished file, and may be killed at any point, with nothing to remember.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

use super::database::{Connection, Database};
use super::row::{self, Row};
use super::{expire, schema, spool};
use crate::store::expiry;
use crate::store::journal::{Journal, gap_line};
use crate::store::segment::{self, Form, Segment};

const SHIP_EVERY: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A statement that takes longer is given up, and its connection with it.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const BATCH_BYTES: usize = 1 << 20;

struct Shipper {
    database: Database,
    journal: Arc<Journal>,
    connection: Option<Connection>,
    keep: Option<Duration>,
    expired_at: Option<Instant>,
}

/// `started` is told whether the database can be written to. If it cannot, that is the end.
pub async fn run(
    database: Database,
    keep: Option<Duration>,
    started: oneshot::Sender<Result<()>>,
    journal: Arc<Journal>,
    closing: CancellationToken,
) {
    let start = async {
        let connection = connect(&database).await?;
        if keep.is_some() {
            in_time(expire::check(&connection.client)).await??;
        }
        spool::dedicate(&journal, &database).map(|()| connection)
    };
    let connection = match start.await {
        Ok(connection) => Some(connection),
        Err(error) => {
            journal.release();
            return drop(started.send(Err(error)));
        }
    };
    let _ = started.send(Ok(()));
    let (mut shipper, mut complaint) = (Shipper { database, journal, connection, keep, expired_at: None }, None);
    while !closing.is_cancelled() {
        let trouble = shipper.pass().await.err().map(|error| format!("{error:#}"));
        match &trouble {
            _ if trouble == complaint => {}
            Some(cause) => {
                tracing::warn!("cannot ship the trace to {}, so it waits in the spool: {cause}", shipper.database)
            }
            None => tracing::info!("the trace reaches {} again", shipper.database),
        }
        complaint = trouble;
        shipper.journal.mark();
        shipper.expire().await;
        let pause = if complaint.is_some() { RETRY_EVERY } else { SHIP_EVERY };
        let _ = tokio::time::timeout(pause, closing.cancelled()).await;
    }
    shipper.finish().await;
}

async fn in_time<T>(work: impl Future<Output = T>) -> Result<T> {
    let late = || format!("no answer within {}", humantime::format_duration(ANSWER_WITHIN));
    tokio::time::timeout(ANSWER_WITHIN, work).await.ok().with_context(late)
}

async fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect().await?;
    in_time(schema::ensure(&mut connection.client)).await??;
    // A missing right, or a standby, shows now and not at the first record.
    in_time(row::insert(&connection.client, &[])).await??;
    Ok(connection)
}

impl Shipper {
    /// Ships every finished file. After an error there is no connection.
    async fn pass(&mut self) -> Result<()> {
        let connection = self.connection.take().filter(|connection| !connection.client.is_closed());
        // In an outage, files are left to fill.
        if connection.is_some() {
            self.journal.rotate();
        }
        let (journal, files) =
            (&self.journal, Segment::unshipped(&self.journal.folder).context("cannot read the spool")?);
        let size = |segment: &Segment| segment.path().metadata().map_or(0, |about| about.len());
        journal.backlog.store(files.iter().map(size).sum(), Relaxed);
        let connection = match connection {
            Some(connection) => connection,
            None => connect(&self.database).await?,
        };
        let mut unreadable = Ok(());
        for segment in files {
            let about = || format!("the spool's file {}", segment.path().display());
            let file = match segment.claim() {
                Ok(Some(file)) => file,
                Ok(None) => continue,
                // One such file must not hold up the others.
                Err(error) => {
                    unreadable = Err(error).with_context(about);
                    continue;
                }
            };
            match segment.form {
                Form::Gap => store(&connection.client, Row::of(&gap_line(&segment)).as_mut_slice()).await?,
                _ => self.ship(&connection.client, &segment, &file).await?,
            }
            let size = size(&segment);
            segment::remove(&segment.path()).with_context(about)?;
            journal.backlog.update(Relaxed, Relaxed, |backlog| backlog.saturating_sub(size));
        }
        self.connection = Some(connection);
        unreadable
    }

    async fn ship(&self, client: &Client, segment: &Segment, file: &File) -> Result<()> {
        let (mut text, mut line) = (BufReader::with_capacity(1 << 16, file), Vec::new());
        let (mut rows, mut bytes, mut damaged) = (Vec::new(), 0, 0);
        while text.read_until(b'\n', &mut line).context("cannot read the spool")? > 0 {
            match Row::of(&line) {
                Some(row) => rows.push(row),
                // A last line that a kill cut short is of a call that was never answered.
                None => damaged += u64::from(line.ends_with(b"\n")),
            }
            bytes += line.len();
            line.clear();
            if bytes >= BATCH_BYTES {
                store(client, &mut rows).await?;
                (rows, bytes) = (Vec::new(), 0);
            }
        }
        if damaged > 0 {
            rows.extend(Row::of(&gap_line(segment)));
        }
        store(client, &mut rows).await?;
        if damaged > 0 {
            self.journal.lost.fetch_add(damaged, Relaxed);
            tracing::error!("{damaged} lines of {} are damaged, and lost", segment.path().display());
        }
        Ok(())
    }

    async fn expire(&mut self) {
        let (Some(keep), Some(connection)) = (self.keep, &mut self.connection) else { return };
        if self.expired_at.is_some_and(|at| at.elapsed() < expiry::period(keep)) {
            return;
        }
        let more = in_time(expire::some(&mut connection.client, &self.journal, keep)).await.flatten();
        self.expired_at = (!matches!(more, Ok(true))).then(Instant::now);
        if let Err(error) = more {
            tracing::warn!("cannot expire the trace in {}: {error:#}", self.database);
            self.connection = None;
        }
    }

    /// Whoever reads the database after this process has ended should find its records there.
    async fn finish(&mut self) {
        self.journal.release();
        // The connection may be one that died unnoticed.
        let mut tries = 2;
        while tries > 0 && self.journal.has_spooled() {
            match self.pass().await {
                Err(_) => tries -= 1,
                // Another process is shipping a file of ours.
                Ok(()) if self.journal.has_spooled() => tokio::time::sleep(SHIP_EVERY / 10).await,
                Ok(()) => {}
            }
        }
    }
}

/// If the database refuses what a record holds, halving finds that record, and it goes with less in its `jsonb`.
async fn store(client: &Client, rows: &mut [Row]) -> Result<()> {
    let mut parts = vec![rows];
    while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
        let Err(error) = in_time(row::insert(client, part)).await? else { continue };
        // "Data exception" and "program limit exceeded".
        let is_content = error.code().is_some_and(|code| ["22", "54"].iter().any(|it| code.code().starts_with(it)));
        if is_content && part.len() > 1 {
            parts.extend(<[_; 2]>::from(part.split_at_mut(part.len() / 2)));
        } else if is_content && part[0].reduce() {
            parts.push(part);
        } else {
            return Err(error.into());
        }
    }
    Ok(())
}
