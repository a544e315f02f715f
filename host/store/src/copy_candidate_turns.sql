-- Follows `copy_candidates.sql`, and numbers the inherited calls as that does.
INSERT INTO candidate_turns
SELECT ?1, c.call, coalesce(c.turn, ?2 || '/' || c.call),
       (SELECT coalesce(turn, ?2 || '/' || call) FROM calls WHERE attempt = ?2 AND call = c.info ->> 'follows'),
       c.tip, c.leftover
FROM calls c
WHERE c.attempt = ?2 AND (c.info ->> 'kind' = 'agent' OR c.worktree IS NOT NULL)
UNION ALL
SELECT ?1, size.calls + old.call, old.turn, old.follows, old.tip, old.leftover
FROM (SELECT count(*) AS calls FROM calls WHERE attempt = ?2) size, candidate_turns old
WHERE old.attempt = ?2 AND size.calls + old.call IN (SELECT call FROM candidates WHERE attempt = ?1)
