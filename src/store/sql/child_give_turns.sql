-- A run never waits for a place that its own ancestor may hold.
WITH turn AS MATERIALIZED (
  SELECT run_id, is_recursive, run_limit(workflow) IS NOT NULL AS is_limited FROM $turns t
), counted AS (
  UPDATE child SET state = 'OPEN' WHERE run_id = ANY (ARRAY(SELECT run_id FROM turn))
)
UPDATE job SET changed_at = clock(), admitted = branch = 0 AND is_limited AND is_recursive,
  state = CASE WHEN is_limited AND NOT is_recursive AND queue > 0 THEN 'held'
               WHEN branch = 0 AND open_branches > 0 THEN 'joining' ELSE 'ready' END::job_state
FROM turn WHERE job.run_id = ANY (ARRAY[turn.run_id]) AND state IN ('scheduled', 'held')
