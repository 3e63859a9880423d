//! Adds records with no spool between, for a command that can tell its user whether they arrived.

use anyhow::Result;

use super::database::Database;
use super::row::{self, Row};
use super::schema;
use crate::base::random::random_hex;
use crate::record::Record;
use crate::store::line::Line;
use crate::store::segment;

const AT_ONCE: usize = 5000;

/// All of them or none.
pub async fn add(database: &Database, records: &[Record]) -> Result<()> {
    let writer = random_hex(segment::WRITER_DIGITS);
    let row = |(record, count): (&Record, u64)| {
        Row::of(&Line::new(record, format_args!("{writer}-{count}"), &writer).bytes())
    };
    let rows: Vec<_> = records.iter().zip(1..).filter_map(row).collect();
    let mut connection = database.connect().await?;
    schema::expect(&connection.client).await?;
    let work = connection.client.transaction().await?;
    for rows in rows.chunks(AT_ONCE) {
        row::insert(&work, rows).await?;
    }
    Ok(work.commit().await?)
}
