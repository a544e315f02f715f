-- Follows `copy_candidates.sql`, and numbers the inherited calls as that does. ?3 lists the calls to restart.
WITH own AS (
    SELECT c.*, j.seq, j.value, j.error,
           coalesce(?3 != '[]' AND c.info ->> 'kind' = 'agent' AND coalesce(j.error, c.denied) IS NOT NULL
                    AND j.source != 'script' AND c.call NOT IN (SELECT value FROM json_each(?3)), 0) AS is_kept
    FROM calls c LEFT JOIN journal j ON j.attempt = c.attempt AND j.seq = c.journal
    WHERE c.attempt = ?2 AND (c.info ->> 'kind' = 'agent' OR c.worktree IS NOT NULL)
)
INSERT INTO candidate_turns
SELECT ?1, c.call, coalesce(c.turn, ?2 || '/' || c.call),
       (SELECT coalesce(turn, ?2 || '/' || call) FROM calls WHERE attempt = ?2 AND call = c.info ->> 'follows'),
       c.tip, c.leftover, iif(is_kept OR c.seq IS NULL, c.denied, NULL),
       is_kept, iif(is_kept, c.value, NULL), iif(is_kept, c.error, NULL)
FROM own c
UNION ALL
SELECT ?1, size.calls + old.call, old.turn, old.follows, old.tip, old.leftover, old.denied, old.is_kept,
       old.value, old.error
FROM (SELECT count(*) AS calls FROM calls WHERE attempt = ?2) size, candidate_turns old
WHERE old.attempt = ?2 AND size.calls + old.call IN (SELECT call FROM candidates WHERE attempt = ?1)
