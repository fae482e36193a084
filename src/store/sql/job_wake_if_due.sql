-- A run whose start time has come is still to be admitted.
UPDATE job SET state = CASE state WHEN 'scheduled' THEN 'held' ELSE 'ready' END::job_state,
  wake_at = NULL, awaits = NULL, changed_at = clock()
WHERE ctid = ANY (ARRAY(
  SELECT tid FROM queues q, LATERAL (
    SELECT ctid AS tid, wake_at FROM job WHERE queue = q.id AND wake_at <= clock() ORDER BY wake_at LIMIT $page FOR UPDATE SKIP LOCKED) due
  ORDER BY wake_at LIMIT $page))
RETURNING true
