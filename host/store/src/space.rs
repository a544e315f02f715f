//! Gives the space of what was deleted back to the file system.

use std::time::Duration;

use rusqlite::Connection;

/// `PRAGMA auto_vacuum` of a database that can shrink a part at a time.
pub(crate) const INCREMENTAL: i64 = 2;
/// Each step holds up other writers only briefly, and needs little room on a disk that is full.
const STEP: &str = "PRAGMA incremental_vacuum(2048)";

pub(crate) fn give_back(db: &Connection) -> rusqlite::Result<()> {
    let number = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    let mut free = number("freelist_count")?;
    if free > 0 && number("auto_vacuum")? != INCREMENTAL {
        // A store of format 1 cannot shrink in steps until it has been rewritten once.
        db.pragma_update(None, "auto_vacuum", INCREMENTAL)?;
        db.execute_batch("VACUUM")?;
    }
    while free > 0 {
        db.prepare(STEP)?.query_map([], |_| Ok(()))?.try_for_each(|freed| freed)?;
        free = number("freelist_count")?.min(free - 1);
    }
    // This holds writers up while it waits for readers. If it gives up, a later checkpoint shrinks the file.
    db.busy_timeout(Duration::from_secs(2))?;
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}
