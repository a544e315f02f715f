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
    dialect     TEXT NOT NULL,
    stream_id   TEXT NOT NULL
) STRICT;

-- All that a run's script depends on, apart from its journal.
CREATE TABLE admissions (
    run         INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    runtime     TEXT NOT NULL REFERENCES components,
    pins        TEXT NOT NULL, -- JSON: the routing inputs, and the state of the repository
    script_name TEXT NOT NULL,
    script      TEXT NOT NULL,
    args        TEXT -- JSON
) STRICT;

-- Each child workflow, as the run first read it. Its own script is source 0.
CREATE TABLE sources (
    run    INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    target TEXT NOT NULL, -- what the script asked for
    name   TEXT NOT NULL,
    meta   TEXT NOT NULL, -- JSON
    script TEXT NOT NULL,
    PRIMARY KEY (run, number)
) STRICT;

-- What the user has agreed to for a run. An id is the hash of the terms that were shown.
CREATE TABLE approvals (
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    id      TEXT NOT NULL,
    channel TEXT NOT NULL,
    PRIMARY KEY (run, id)
) STRICT, WITHOUT ROWID;

-- An attempt has one journal. Resuming continues the latest, and retrying starts another.
CREATE TABLE attempts (
    key        INTEGER PRIMARY KEY AUTOINCREMENT,
    run        INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    reuse      TEXT, -- JSON: whose results it may reuse
    limits     TEXT NOT NULL, -- JSON
    status     TEXT NOT NULL,
    error      TEXT, -- JSON
    pause      TEXT, -- JSON
    started_at INTEGER NOT NULL,
    resumed_at INTEGER,
    ended_at   INTEGER,
    UNIQUE (run, number)
) STRICT;

CREATE TABLE results (
    attempt INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
    json    TEXT NOT NULL
) STRICT;

CREATE TABLE calls (
    attempt  INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    call     INTEGER NOT NULL,
    request  INTEGER NOT NULL,
    -- How many journal entries the script had been given when it made the call.
    after    INTEGER NOT NULL,
    info     TEXT NOT NULL, -- JSON
    identity TEXT NOT NULL,
    state    TEXT NOT NULL,
    reuse    TEXT,
    -- For a worktree call, the commit that it starts from, and then its worktree.
    base     TEXT,
    worktree TEXT,
    session  TEXT, -- JSON
    usage    TEXT, -- JSON
    presence TEXT, -- JSON: what its agent is doing, while it runs
    -- The entry that settled it.
    journal  INTEGER,
    -- Of its latest execution. A call that was reused never started.
    started_at INTEGER,
    ended_at   INTEGER,
    PRIMARY KEY (attempt, call)
) STRICT, WITHOUT ROWID;

CREATE TABLE call_inputs (
    attempt INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    call    INTEGER NOT NULL,
    line    INTEGER,
    col     INTEGER,
    input   TEXT NOT NULL, -- JSON: the prompt, whole, and the options after routing
    PRIMARY KEY (attempt, call)
) STRICT;

-- What the script was given, in the order that it was given. A call that failed recoverably has
-- an error and the value `null`. With no value, the error was thrown. An entry with no call is a
-- refusal, a timer's end, or the source of a child workflow.
CREATE TABLE journal (
    attempt INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    seq     INTEGER NOT NULL,
    request INTEGER NOT NULL,
    call    INTEGER,
    source  TEXT NOT NULL,
    -- The `seq` of the candidate that it reuses.
    reused  INTEGER,
    -- What `budget` showed with it.
    total   INTEGER,
    spent   INTEGER NOT NULL,
    error   TEXT, -- JSON
    value   TEXT, -- JSON
    PRIMARY KEY (attempt, seq)
) STRICT;

-- How long each timer had still to run, when an execution ended.
CREATE TABLE timers (
    attempt INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    request INTEGER NOT NULL,
    left_ms INTEGER NOT NULL,
    PRIMARY KEY (attempt, request)
) STRICT, WITHOUT ROWID;

-- An earlier attempt's calls, copied so that nothing that happens to it can change this one.
-- `seq` is the order in which their outcomes were given.
CREATE TABLE candidates (
    attempt  INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    seq      INTEGER NOT NULL,
    call     INTEGER NOT NULL,
    after    INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    label    TEXT NOT NULL,
    identity TEXT NOT NULL,
    state    TEXT NOT NULL,
    base     TEXT,
    worktree TEXT,
    session  TEXT, -- JSON
    source   TEXT,
    spent    INTEGER,
    value    TEXT, -- JSON
    PRIMARY KEY (attempt, seq)
) STRICT;

-- Phases, log lines and warnings.
CREATE TABLE notes (
    attempt     INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    kind        TEXT NOT NULL,
    seq         INTEGER NOT NULL,
    -- A replay makes the script's own notes again, and skips as many as are here.
    from_script INTEGER NOT NULL,
    text        TEXT NOT NULL,
    PRIMARY KEY (attempt, kind, seq)
) STRICT, WITHOUT ROWID;

-- Bounded and redacted. `seq` counts from 1 with no gaps.
CREATE TABLE events (
    run       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq       INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    redacted  INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    event     TEXT NOT NULL, -- JSON
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

-- Requests from any process to a run's owner.
CREATE TABLE controls (
    key     INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    control TEXT NOT NULL, -- JSON
    -- The owner has it. Only a pause is marked, since nothing else shows that until it is over.
    taken   INTEGER NOT NULL DEFAULT 0
) STRICT;

-- These outlive their runs, so that kept work can always be found.
CREATE TABLE worktrees (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL -- JSON
) STRICT;

-- A project's REPL. One that was found damaged stays, with the reason in `set_aside`.
CREATE TABLE workspaces (
    key        INTEGER PRIMARY KEY,
    project    TEXT NOT NULL,
    runtime    TEXT NOT NULL REFERENCES components,
    set_aside  TEXT,
    -- Counts its owners' commits, so that a process can tell whether its own copy is current.
    generation INTEGER NOT NULL,
    state      TEXT NOT NULL -- JSON: the image's size and checksum, and the output not yet shown
) STRICT;

CREATE UNIQUE INDEX workspace_of_project ON workspaces (project) WHERE set_aside IS NULL;

-- The image of its runtime's memory. A page that has no row is all zeros.
CREATE TABLE workspace_pages (
    workspace INTEGER NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    number    INTEGER NOT NULL,
    bytes     BLOB NOT NULL,
    PRIMARY KEY (workspace, number)
) STRICT;

-- Its requests, and with no `request` the outputs that were too long to show.
CREATE TABLE workspace_calls (
    workspace INTEGER NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    name      TEXT NOT NULL,
    request   INTEGER,
    kind      TEXT NOT NULL,
    made_at   INTEGER NOT NULL,
    -- The image still waits for it.
    is_open   INTEGER NOT NULL,
    -- Its agent has shown that it got the prompt.
    is_begun  INTEGER NOT NULL DEFAULT 0,
    -- These three are of the call that opened the session. `lost` is why it takes no more turns.
    session   TEXT,
    worktree  TEXT,
    lost      TEXT,
    input     TEXT NOT NULL, -- JSON
    outcome   TEXT, -- JSON
    PRIMARY KEY (workspace, name)
) STRICT;

CREATE INDEX open_workspace_calls ON workspace_calls (workspace, request) WHERE is_open;
