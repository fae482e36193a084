-- $3 the workflow, $4 the page size. The limit is that of the routed version, and counts the runs of all versions.
, versions AS (
  SELECT id FROM definition WHERE workflow = $3
), room AS (
  SELECT max_concurrent_runs IS NOT NULL AS limited, greatest(0, least($4, max_concurrent_runs - (
           SELECT count(*) FROM job WHERE admitted AND definition_id = ANY (ARRAY(SELECT id FROM versions))))) AS runs
  FROM definition WHERE id = coalesce((SELECT route FROM workflow WHERE name = $3), (SELECT max(id) FROM versions))
), picked AS (
  SELECT run_id FROM queues q, LATERAL (
    SELECT run_id, priority FROM job WHERE queue = q.id AND state = 'held' AND branch = 0
    ORDER BY priority DESC, run_id LIMIT (SELECT runs FROM room) FOR UPDATE SKIP LOCKED) head
  WHERE q.id IN (SELECT id FROM versions)
  ORDER BY priority DESC, run_id LIMIT (SELECT runs FROM room)
), released AS (
  UPDATE job SET state = CASE WHEN branch = 0 AND open_branches > 0 THEN 'joining' ELSE 'ready' END::job_state,
    admitted = branch = 0 AND (SELECT limited FROM room), changed_at = clock()
  WHERE run_id = ANY (ARRAY(SELECT run_id FROM picked))
)
SELECT FROM picked
