//! Deletes old rows.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tokio_postgres::Client;

use super::row::{self, Row};
use super::schema::LOCK;
use crate::store::expiry::Marks;
use crate::store::journal::Journal;

/// Shipping waits for no more than this many rows to be deleted.
const AT_ONCE: i64 = 10_000;

/// Gives the number of rows deleted, and a line of each run that lost a record and keeps another.
const DELETE: &str = "
    WITH gone AS (
        DELETE FROM tooltap.records
        WHERE id = ANY(ARRAY(SELECT id FROM tooltap.records WHERE at < $1 ORDER BY at LIMIT $2))
        RETURNING id, experiment, run, line, record ->> 'fault' AS fault),
    hit AS (
        SELECT DISTINCT ON (run, experiment) run, line FROM gone WHERE fault IS DISTINCT FROM $3)
    SELECT (SELECT count(*) FROM gone), ARRAY(
        SELECT line FROM hit WHERE EXISTS (
            SELECT FROM tooltap.records kept WHERE kept.run = hit.run AND kept.id NOT IN (SELECT id FROM gone)))";

/// Says whether more rows are due. A reader sees either the rows or the marks that take their place.
pub async fn some(client: &mut Client, journal: &Journal, keep: Duration) -> Result<bool> {
    let horizon = SystemTime::now().checked_sub(keep).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH);
    let work = client.transaction().await?;
    // One replica at a time is enough.
    if !work.query_one("SELECT pg_try_advisory_xact_lock($1)", &[&LOCK]).await?.try_get::<_, bool>(0)? {
        return Ok(false);
    }
    let deleted = work.query_one(DELETE, &[&horizon, &AT_ONCE, &crate::record::EXPIRED]).await?;
    let mut marks = Marks::default();
    deleted.try_get::<_, Vec<&str>>(1)?.iter().for_each(|line| marks.note(line.as_bytes()));
    let marks: Vec<_> = marks.records().filter_map(|mark| Row::of(&journal.line(&mark))).collect();
    row::insert(&work, &marks).await?;
    work.commit().await?;
    Ok(deleted.try_get::<_, i64>(0)? == AT_ONCE)
}
