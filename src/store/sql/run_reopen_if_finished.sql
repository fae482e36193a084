-- Turns a run's result back into a cursor, which goes on counting from where it stopped.
WITH reopened AS (
  DELETE FROM result WHERE run_id = $1 RETURNING *
)
INSERT INTO job (run_id, branch, queue, definition_id, state, position, sequence, priority, cost, tokens)
SELECT run_id, 0, definition_id, definition_id, 'held', 0, sequence, (SELECT priority FROM run WHERE id = $1), cost, tokens
FROM reopened
RETURNING definition_id, (SELECT max_concurrent_runs IS NOT NULL FROM definition WHERE id = definition_id)
