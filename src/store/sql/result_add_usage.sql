-- Adds what children have spent after their parent's end, and passes it on to the parent's own.
WITH added AS (
  UPDATE result SET cost = least(result.cost + more.cost, 9e18), tokens = least(result.tokens + more.tokens, 9e18)
  FROM (SELECT run_id, sum(cost) AS cost, sum(tokens) AS tokens FROM $spent s GROUP BY run_id) more
  WHERE result.run_id = ANY (ARRAY[more.run_id])
  RETURNING result.run_id
)
INSERT INTO child_news (set_id, child_id) SELECT set_id, run_id FROM child WHERE run_id = ANY (ARRAY(SELECT run_id FROM added))
