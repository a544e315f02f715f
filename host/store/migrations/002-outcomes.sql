-- Nothing here gets in the way of a writer of format 1, so `oldest_writer` stays as it is. A run
-- that such a writer made has no row in the new tables.

-- The title of the first request that the call's agent was denied because nobody could be asked.
ALTER TABLE calls ADD COLUMN denied TEXT;

CREATE TABLE run_settings (
    run      INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    settings TEXT NOT NULL -- JSON
) STRICT;

-- Finds the runs that agents started within a run.
CREATE INDEX run_settings_within ON run_settings (settings ->> 'within');

-- Where a run's project was before it came to `runs.project_dir`.
CREATE TABLE run_places (
    run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    earlier TEXT NOT NULL -- JSON: the paths, oldest first
) STRICT;

-- The state of the files in the folders that a run's calls work in, as it last saw them.
CREATE TABLE run_files (
    run    INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    record BLOB NOT NULL -- JSON, compressed with Zstandard
) STRICT;

-- A declared backend no longer takes this key, which had no effect.
UPDATE admissions
SET pins = json_set(pins, '$.meta.backends', json((
    SELECT json_group_object(key, json(json_remove(value, '$.customCapabilities')))
    FROM json_each(pins, '$.meta.backends')
)))
WHERE pins LIKE '%"customCapabilities"%' AND json_valid(pins)
  AND json_type(pins, '$.meta.backends') = 'object';

-- A definition's empty list of tools is now written as one.
UPDATE admissions SET pins = replace(pins, '"tools":["(none)"]', '"tools":[]')
WHERE pins LIKE '%(none)%';

-- A turn's id is `attempt/call` of the call that took it. A call that reuses its result keeps that id
-- here, so that a follow-up is matched only to one of the same conversation.
ALTER TABLE calls ADD COLUMN turn TEXT;
-- The commit that the call left in its worktree.
ALTER TABLE calls ADD COLUMN tip TEXT;
-- What it left there that the commit does not hold: `ignored` files, or `uncommitted` edits.
ALTER TABLE calls ADD COLUMN leftover TEXT;

-- For each of an attempt's candidates that is an agent call or worked in a worktree: its turn, the
-- one that it went on from, and what it left.
CREATE TABLE candidate_turns (
    attempt  INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    call     INTEGER NOT NULL,
    turn     TEXT NOT NULL,
    follows  TEXT,
    tip      TEXT,
    leftover TEXT,
    -- As in `calls`, for one that was unfinished or whose failure is kept.
    denied   TEXT,
    -- An attempt that restarts only some calls keeps the others' failures, and reuses them as results.
    is_kept  INTEGER NOT NULL,
    value    TEXT, -- JSON: what a kept failure gave the script
    error    TEXT, -- JSON
    PRIMARY KEY (attempt, call)
) STRICT, WITHOUT ROWID;

-- The turns whose sessions have gone on, and the attempt that took each further. A row outlives its
-- run, as the session does.
CREATE TABLE continued_turns (
    turn    TEXT PRIMARY KEY,
    attempt INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- An answer that waits for its call's clean-up, such as a commit, until it is journaled.
CREATE TABLE answers (
    attempt INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    call    INTEGER NOT NULL,
    value   TEXT NOT NULL, -- JSON
    PRIMARY KEY (attempt, call)
) STRICT;

-- Of the call that opened a REPL's session: how much of its running total of cost is counted.
ALTER TABLE workspace_calls ADD COLUMN cost REAL;

-- What each call's agent said and did, with secrets hidden. A gap in `seq` is of entries that were
-- dropped to keep the bound.
CREATE TABLE transcripts (
    attempt  INTEGER NOT NULL REFERENCES attempts ON DELETE CASCADE,
    call     INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    -- Counts the writes to this call's transcript, so that a reader can ask for what has changed.
    revision INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    -- What it counts for against the bound.
    size     INTEGER NOT NULL,
    body     BLOB NOT NULL, -- JSON, compressed with Zstandard
    PRIMARY KEY (attempt, call, seq)
) STRICT;

-- The `seq` of the first entry of the call's latest execution.
ALTER TABLE calls ADD COLUMN first_entry INTEGER;

-- The owner's answer to a request that needs one.
ALTER TABLE controls ADD COLUMN reply TEXT; -- JSON

-- Warnings that any process may add, without owning the run.
CREATE TABLE late_warnings (
    run  INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    text TEXT NOT NULL,
    UNIQUE (run, text)
) STRICT;

-- What all runs and REPLs have spent in each day of UTC, counted from 1970. Pruning leaves it.
CREATE TABLE daily_spend (
    day  INTEGER PRIMARY KEY,
    cost REAL NOT NULL
) STRICT;

-- Each large answer, prompt or result, once. A column that would hold one has `#` and its key in
-- place of the JSON, and that is all that a retry or a reuse copies.
CREATE TABLE texts (
    key    INTEGER PRIMARY KEY AUTOINCREMENT,
    sha256 BLOB NOT NULL UNIQUE,
    json   TEXT NOT NULL
) STRICT;

-- The texts that each run names. A text goes with the last of its runs.
CREATE TABLE run_texts (
    run  INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    text INTEGER NOT NULL,
    PRIMARY KEY (run, text)
) STRICT, WITHOUT ROWID;

CREATE INDEX runs_of_text ON run_texts (text);

CREATE TRIGGER forget_unnamed_text AFTER DELETE ON run_texts
WHEN NOT EXISTS (SELECT 1 FROM run_texts WHERE text = old.text)
BEGIN
    DELETE FROM texts WHERE key = old.text;
END;

-- The size of each result, and its key in `texts` if it is there. Neither needs a large one to be read.
CREATE VIEW result_places AS
SELECT attempt, t.key AS text, coalesce(octet_length(t.json), octet_length(r.json)) AS bytes
FROM results r LEFT JOIN texts t
  ON t.key = iif(octet_length(r.json) < 32 AND r.json GLOB '#*', substr(r.json, 2), NULL);

-- The files that each child workflow imports. Those of the run's own script are in its pins.
CREATE TABLE source_imports (
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    imports TEXT NOT NULL, -- JSON
    PRIMARY KEY (run, number)
) STRICT;
