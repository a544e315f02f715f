//! Keeps each large piece of JSON once, however many attempts and runs name it.

use std::borrow::Cow;

use rusqlite::{Connection, OptionalExtension, params};
use sha2::{Digest, Sha256};

use crate::changes::execute;

/// A smaller text costs less to copy than its rows would.
const LEAST_BYTES: usize = 1024;
/// The first character of a reference, which no JSON starts with. The SQL in `adopt` and in the
/// view `result_places` has its own copies of it.
const MARK: char = '#';

/// Returns what goes in the column: the JSON itself, or a reference to it.
pub(crate) fn keep<'a>(db: &Connection, run: i64, json: &'a str) -> rusqlite::Result<Cow<'a, str>> {
    if json.len() < LEAST_BYTES {
        return Ok(json.into());
    }
    let sha256 = &Sha256::digest(json)[..];
    let mut find = db.prepare_cached("SELECT key FROM texts WHERE sha256 = ?")?;
    let key: i64 = match find.query_one([sha256], |row| row.get(0)).optional()? {
        Some(key) => key,
        None => {
            execute(db, "INSERT INTO texts VALUES (NULL, ?, ?)", params![sha256, json])?;
            db.last_insert_rowid()
        }
    };
    execute(db, "INSERT OR IGNORE INTO run_texts VALUES (?, ?)", [run, key])?;
    Ok(format!("{MARK}{key}").into())
}

/// Records that the run uses the texts to which its attempt's candidates refer, so that they
/// outlive the run that they were copied from.
pub(crate) fn adopt(db: &Connection, run: i64, attempt: i64) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO run_texts SELECT ?1, CAST(substr(value, 2) AS INTEGER)
               FROM (SELECT value FROM candidates WHERE attempt = ?2
                     UNION ALL SELECT value FROM candidate_turns WHERE attempt = ?2)
               WHERE value GLOB '#*'";
    execute(db, sql, [run, attempt])
}

/// Returns the column's JSON, following a reference if it holds one.
pub(crate) fn read(db: &Connection, column: String) -> rusqlite::Result<String> {
    let Some(key) = column.strip_prefix(MARK) else { return Ok(column) };
    db.prepare_cached("SELECT json FROM texts WHERE key = ?")?.query_one([key], |row| row.get(0))
}
