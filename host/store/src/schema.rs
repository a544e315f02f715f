//! Opens the database and brings its schema up to date.
//!
//! `PRAGMA user_version` counts the migrations that have run. Migrations only add, so an older
//! release can go on using a newer database until one of them raises `oldest_writer`.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use crate::error::Problem;
use crate::{lease, space};

const FILE: &str = "store.db";
/// Marks the database as ours. It is "APrs" in ASCII.
const APPLICATION_ID: i32 = 0x4150_7273;
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/001-runs.sql"), include_str!("../migrations/002-outcomes.sql")];

pub fn open(root: &Path) -> Result<Connection, Problem> {
    DirBuilder::new().recursive(true).mode(0o700).create(root.join(lease::FOLDER))?;
    // Turning on WAL fails instead of waiting for other processes, so they take turns under a lock
    // on the folder.
    let turn = File::open(root)?;
    turn.lock()?;
    // SQLite would take an empty main file for a new database, and delete the log that may still
    // hold the old data.
    let size = |name: &str| std::fs::metadata(root.join(name)).map_or(0, |file| file.len());
    if size(FILE) == 0 && size(&format!("{FILE}-wal")) > 0 {
        return Err(Problem::Emptied);
    }
    // Create the file as private, since SQLite gives its other files the same mode. An existing
    // file must not be opened here: closing it would release the locks that SQLite holds on it in
    // this process.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(root.join(FILE)) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }

    let mut connection = connect(root)?;
    let version = version(&connection)?;
    if version == 0 {
        connection.pragma_update(None, "auto_vacuum", space::INCREMENTAL)?;
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    if version < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in &MIGRATIONS[version..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub fn connect(root: &Path) -> Result<Connection, Problem> {
    let connection = Connection::open(root.join(FILE))?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.pragma_update(None, "foreign_keys", true)?;
    // On macOS, a plain `fsync` leaves the data in the drive's cache. Other systems ignore this.
    connection.pragma_update(None, "fullfsync", true)?;
    // Otherwise SQLite plans some statements again each time that they are given values.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// Returns the schema's version, or fails if this release may not write to the database.
fn version(connection: &Connection) -> Result<usize, Problem> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    if number("SELECT count(*) FROM sqlite_schema")? == 0 {
        return Ok(0);
    }
    if number("PRAGMA application_id")? != i64::from(APPLICATION_ID) {
        return Err(Problem::Foreign);
    }
    let (found, known) = (number("PRAGMA user_version")? as usize, MIGRATIONS.len());
    if number("SELECT oldest_writer FROM compatibility")? as usize > known {
        return Err(Problem::Newer { found, known });
    }
    Ok(found)
}
