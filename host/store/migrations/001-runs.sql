-- Rows that change are small. Whatever is large is written once, in a table of its own, so that
-- a call costs the same in a run of any size. Times are Unix milliseconds.

-- One row: the oldest schema version whose code may still write to this database.
CREATE TABLE compatibility (
    oldest_writer INTEGER NOT NULL
) STRICT;

INSERT INTO compatibility VALUES (1);

-- Each script runtime that a run was admitted with.
CREATE TABLE components (
    sha256 TEXT PRIMARY KEY,
    bytes  BLOB NOT NULL
) STRICT;

CREATE TABLE runs (
    key         INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT NOT NULL,
    project_dir TEXT NOT NULL,
    mock        INTEGER NOT NULL,
    limits      TEXT NOT NULL, -- JSON
    status      TEXT NOT NULL,
    error       TEXT, -- JSON
    started_at  INTEGER NOT NULL,
    ended_at    INTEGER
) STRICT;

-- All that a run's script depends on, apart from its journal.
CREATE TABLE admissions (
    run             INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    runtime         TEXT NOT NULL REFERENCES components,
    default_backend TEXT NOT NULL,
    script_name     TEXT NOT NULL,
    script          TEXT NOT NULL,
    args            TEXT -- JSON
) STRICT;

CREATE TABLE results (
    run  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE calls (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    call     INTEGER NOT NULL,
    label    TEXT NOT NULL,
    phase    TEXT,
    backend  TEXT NOT NULL,
    model    TEXT,
    state    TEXT NOT NULL,
    usage    TEXT, -- JSON
    -- The entry that settled it.
    journal  INTEGER,
    PRIMARY KEY (run, call)
) STRICT, WITHOUT ROWID;

CREATE TABLE call_inputs (
    run   INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    call  INTEGER NOT NULL,
    line  INTEGER,
    col   INTEGER,
    input TEXT NOT NULL, -- JSON: the prompt, whole, and the options after routing
    PRIMARY KEY (run, call)
) STRICT;

-- What the script was given, in the order that it was given. A call that failed recoverably has
-- an error and the value `null`. With no value, the error was thrown.
CREATE TABLE journal (
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq     INTEGER NOT NULL,
    request INTEGER NOT NULL,
    call    INTEGER,
    error   TEXT, -- JSON
    value   TEXT, -- JSON
    PRIMARY KEY (run, seq)
) STRICT;

-- Phases, log lines and warnings.
CREATE TABLE notes (
    run  INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    seq  INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (run, kind, seq)
) STRICT, WITHOUT ROWID;
