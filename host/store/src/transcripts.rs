//! Writes a call's transcript, and keeps it within its bound.

use std::cell::RefCell;

use agentprism_core::CallIndex;
use agentprism_core::transcript::{self, Body, Entry};
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, params};
use zstd::bulk::Compressor;

use crate::changes::execute;

const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        Compressor::new(COMPRESSION_LEVEL).expect("a valid level").into();
}

/// Stores new or changed entries, then drops the transcript's middle if it is too large. The
/// entries' indexes count from the start of the call's latest execution.
pub(crate) fn write(
    db: &Connection,
    (attempt, CallIndex(call)): (i64, CallIndex),
    entries: &[Entry],
    most_bytes: usize,
) -> rusqlite::Result<()> {
    let sql = "SELECT coalesce(first_entry, 0), coalesce(max(revision), 0) + 1, coalesce(sum(size), 0)
               FROM calls LEFT JOIN transcripts USING (attempt, call) WHERE attempt = ? AND call = ?";
    let (first, revision, mut total): (u32, i64, usize) =
        db.prepare_cached(sql)?.query_one(params![attempt, call], |row| row.try_into())?;
    for Entry { index, at, body } in entries {
        let json = serde_json::json!(body).to_string();
        let packed = COMPRESSOR
            .with_borrow_mut(|compressor| compressor.compress(json.as_bytes()))
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        let row = params![attempt, call, first + index, revision, at.0, body.bytes(), packed];
        execute(db, "INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
        total += body.bytes();
    }
    if total <= most_bytes {
        return Ok(());
    }
    let sql = "SELECT seq, size FROM transcripts WHERE attempt = ? AND call = ? ORDER BY seq";
    let mut query = db.prepare_cached(sql)?;
    let rows = query.query_map(params![attempt, call], |row| <(u32, usize)>::try_from(row))?;
    let (seqs, sizes): (Vec<_>, Vec<_>) = rows.collect::<Result<_, _>>()?;
    let dropped = &seqs[transcript::middle(&sizes, most_bytes)];
    let sql = "DELETE FROM transcripts WHERE attempt = ? AND call = ? AND seq BETWEEN ? AND ?";
    execute(db, sql, params![attempt, call, dropped.first(), dropped.last()])
}

/// The `body` column.
pub(crate) struct Packed(pub Body);

impl FromSql for Packed {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let json = zstd::decode_all(value.as_blob()?).map_err(FromSqlError::other)?;
        serde_json::from_slice(&json).map(Self).map_err(FromSqlError::other)
    }
}
