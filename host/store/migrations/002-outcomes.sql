-- Nothing here gets in the way of a writer of format 1, so `oldest_writer` stays as it is. A run
-- that such a writer made has no row in the new tables.

-- The title of the first request that the call's agent was denied because nobody could be asked.
ALTER TABLE calls ADD COLUMN denied TEXT;

CREATE TABLE run_settings (
    run      INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    settings TEXT NOT NULL -- JSON
) STRICT;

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
