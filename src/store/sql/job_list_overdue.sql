-- A stuck run is one that waits for branches that do not exist. No code path makes one, and a constraint rules out a
-- wait for nothing.
(SELECT run_id, branch, false AS is_stuck FROM job
 WHERE queue = ANY (ARRAY(SELECT id FROM queues)) AND state = 'running' AND least(lease_until, cap_at) <= clock()
 LIMIT 500)
UNION ALL
(SELECT run_id, branch, true FROM job j
 WHERE queue = ANY (ARRAY(SELECT id FROM queues)) AND state = 'joining' AND changed_at < clock() - make_interval(secs => $stuck_seconds)
   AND (SELECT true FROM job WHERE run_id = j.run_id AND branch > 0 LIMIT 1) IS NULL
 LIMIT 500)
