//! A line of a trace as a row. The line itself is kept as it is; the columns beside it hold what their types can.

use std::borrow::Cow;
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, GenericClient};

use crate::base::clock::time;
use crate::record::Micros;

/// An entry of an index may have about 2,700 bytes.
const KEY_BYTES: usize = 2000;

/// A record that is sent again, because we never heard that it arrived, meets its own id.
const INSERT: &str = "
    INSERT INTO tooltap.records (id, at, kind, experiment, run, record, line)
    SELECT id, at, kind, experiment, run, coalesce(fitted, line)::jsonb, line
    FROM unnest($1, $2, $3, $4, $5, $6, $7) AS sent (id, at, kind, experiment, run, fitted, line)
    ON CONFLICT DO NOTHING";

#[derive(Deserialize)]
pub struct Row {
    id: String,
    at_us: Option<Micros>,
    /// A fault that lasted is dated by its end, so that it expires after the runs that began during it.
    until_us: Option<Micros>,
    kind: String,
    experiment: Option<String>,
    run: Option<String>,
    /// The record as `jsonb` can take it, if that is not the line.
    #[serde(skip)]
    fitted: Option<String>,
    #[serde(skip)]
    line: String,
}

impl Row {
    /// `None` if the line is not a record of ours.
    pub fn of(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line.trim_ascii()).ok()?;
        let row: Self = serde_json::from_str(line).ok()?;
        Some(Self { fitted: fit_escapes(line), line: line.into(), ..row })
    }

    /// Leaves only the record's plain fields for `jsonb`, since the arguments or the result hold what it refuses. Says
    /// whether that changed anything.
    pub fn reduce(&mut self) -> bool {
        let text = self.fitted.as_ref().unwrap_or(&self.line);
        let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
        fields.retain(|name, value| {
            !["args", "restored", "result"].contains(&&**name)
                && !value.get().starts_with(['{', '['])
                && value.get().len() < 1 << 20
        });
        let reduced = serde_json::to_string(&fields).ok();
        std::mem::replace(&mut self.fitted, reduced) != self.fitted
    }
}

pub async fn insert(client: &impl GenericClient, rows: &[Row]) -> Result<(), Error> {
    fn column<'a, T>(rows: &'a [Row], cell: impl Fn(&'a Row) -> T) -> Vec<T> {
        rows.iter().map(cell).collect()
    }
    let columns: [(&(dyn ToSql + Sync), Type); 7] = [
        (&column(rows, |row| key(&row.id)), Type::TEXT_ARRAY),
        (&column(rows, |row| row.until_us.or(row.at_us).map_or_else(SystemTime::now, time)), Type::TIMESTAMPTZ_ARRAY),
        (&column(rows, |row| key(&row.kind)), Type::TEXT_ARRAY),
        (&column(rows, |row| row.experiment.as_deref().map(key)), Type::TEXT_ARRAY),
        (&column(rows, |row| row.run.as_deref().map(key)), Type::TEXT_ARRAY),
        (&column(rows, |row| row.fitted.as_deref()), Type::TEXT_ARRAY),
        (&column(rows, |row| &row.line), Type::TEXT_ARRAY),
    ];
    client.query_typed(INSERT, &columns).await.map(drop)
}

/// A name as an indexed column holds it.
pub fn key(name: &str) -> Cow<'_, str> {
    let fitted: Cow<str> = if name.contains('\0') { name.replace('\0', "\u{fffd}").into() } else { name.into() };
    match fitted.len() > KEY_BYTES {
        true => fitted[..fitted.floor_char_boundary(KEY_BYTES)].to_owned().into(),
        false => fitted,
    }
}

/// The JSON with U+FFFD for each NUL and each half of a surrogate pair, if it has any.
fn fit_escapes(json: &str) -> Option<String> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut fitted, mut at) = (None::<String>, 0);
    while let Some(next) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += next;
        at += match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0 | 0xd800..=0xdfff) => {
                fitted.get_or_insert_with(|| json.into()).replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    fitted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nul_or_half_a_pair_is_replaced() {
        assert_eq!(fit_escapes(r#""\\u0000 \ud83d\ude00 \u0001 é\n""#), None);
        assert_eq!(
            fit_escapes(r#""\\\u0000 \ud83d\ud83d\uDE00\ude00 \uD83D""#).unwrap(),
            r#""\\\ufffd \ufffd\ud83d\uDE00\ufffd \ufffd""#
        );
    }
}
