-- Turns runs' results back into cursors, which go on counting from where they stopped.
-- Those that are redriven $with_parent wait for their turn.
WITH reopened AS (
  DELETE FROM result WHERE run_id = ANY ($runs) RETURNING *
), cursors AS (
  INSERT INTO job (run_id, branch, queue, definition_id, state, position, sequence, priority, cost, tokens, parent_id, has_children)
  SELECT x.run_id, 0, d.queue, d.id,
         CASE WHEN $with_parent THEN 'scheduled' WHEN run_limit(d.workflow) IS NULL THEN 'ready' ELSE 'held' END::job_state,
         0, sequence, r.priority, cost, tokens, r.parent_id, (SELECT true FROM child_set WHERE run_id = x.run_id LIMIT 1) IS NOT NULL
  FROM reopened x, LATERAL (SELECT * FROM definition WHERE id = x.definition_id LIMIT 1) d,
       LATERAL (SELECT priority, parent_id FROM run WHERE id = x.run_id LIMIT 1) r
), news AS (
  INSERT INTO child_news (set_id, child_id)
  SELECT set_id, run_id FROM child WHERE NOT $with_parent AND run_id = ANY (ARRAY(SELECT run_id FROM reopened))
)
SELECT run_id, definition_id, status, error FROM reopened
