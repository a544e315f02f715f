-- Gives attempt ?1 the calls of attempt ?2 as its candidates for reuse. ?3 says that ?2 changed files,
-- and ?4 that ?1 keeps failures.
WITH size (entries, calls) AS (
    SELECT (SELECT coalesce(max(seq), -1) + 1 FROM journal WHERE attempt = ?2),
           (SELECT count(*) FROM calls WHERE attempt = ?2)
)
INSERT INTO candidates
-- Its own calls. Those that it never finished come after the others. One whose agent was denied a
-- permission for lack of anyone to ask has not done its work, and counts as failed.
SELECT ?1, coalesce(j.seq, size.entries + c.call), c.call, c.after, c.info ->> 'kind',
       c.info ->> 'label', c.identity,
       CASE WHEN j.seq IS NULL THEN 'unfinished' WHEN c.denied IS NULL THEN c.state ELSE 'failed' END,
       c.base, c.worktree, c.session, j.source, j.spent,
       -- An answer that was stored, and whose clean-up was cut short, goes with its unfinished call.
       iif(c.state = 'done', j.value, (SELECT value FROM answers WHERE attempt = ?2 AND call = c.call))
FROM size, calls c LEFT JOIN journal j ON j.attempt = c.attempt AND j.seq = c.journal
WHERE c.attempt = ?2
UNION ALL
-- If it was cut short, the results that it had inherited and not yet reached. A person's answer is
-- no longer one to reuse, but its checkpoint must still be put to a person.
SELECT ?1, size.entries + size.calls + old.seq, size.calls + old.call, old.after, old.kind,
       old.label, old.identity, iif(old.kind = 'checkpoint', 'unfinished', old.state), old.base,
       old.worktree, old.session, old.source, old.spent, old.value
FROM size, candidates old
WHERE old.attempt = ?2
  -- A call that has a `base` saw only commits, whatever became of the project's files.
  AND iif(old.kind = 'checkpoint', old.source IN ('live', 'injected'),
          (old.state = 'done'
           OR ?4 AND old.call IN (SELECT call FROM candidate_turns WHERE attempt = ?2 AND is_kept))
          AND (old.base IS NOT NULL OR old.kind = 'agent' AND NOT ?3))
  AND (SELECT status FROM attempts WHERE key = ?2) != 'completed'
  AND old.seq NOT IN (SELECT reused FROM journal WHERE attempt = ?2 AND reused IS NOT NULL)
  -- A result that it was told to replace stays replaced, whether or not it got that far.
  AND old.identity NOT IN (SELECT identity FROM calls WHERE attempt = ?2 AND reuse = 'rerun')
  AND NOT EXISTS (SELECT 1 FROM attempts, json_each(attempts.reuse, '$.rerun') AS pattern
                  WHERE attempts.key = ?2 AND old.kind != 'checkpoint'
                    AND old.label GLOB replace(pattern.value, '[', '[[]'))
