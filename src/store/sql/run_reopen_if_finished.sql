-- Turns a run's result back into a cursor, which goes on counting from where it stopped.
WITH reopened AS (
  DELETE FROM result WHERE run_id = $run RETURNING *
)
INSERT INTO job (run_id, branch, queue, definition_id, state, position, sequence, priority, cost, tokens)
SELECT run_id, 0, d.queue, d.id, CASE WHEN run_limit(d.workflow) IS NULL THEN 'ready' ELSE 'held' END::job_state,
       0, sequence, (SELECT priority FROM run WHERE id = $run), cost, tokens
FROM reopened JOIN definition d ON d.id = definition_id
RETURNING definition_id
