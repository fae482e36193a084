-- A run that is executing goes on, and counts against the limit until it next needs a claim.
WITH past AS MATERIALIZED (
  SELECT run_id FROM job
  WHERE admitted AND definition_id = ANY (ARRAY(SELECT id FROM definition WHERE workflow = $workflow))
  ORDER BY priority DESC, run_id OFFSET $places
)
UPDATE job SET admitted = false
WHERE branch = 0 AND run_id = ANY (ARRAY(
  SELECT run_id FROM job WHERE run_id = ANY (ARRAY(SELECT run_id FROM past)) AND branch = 0 ORDER BY run_id FOR UPDATE))
