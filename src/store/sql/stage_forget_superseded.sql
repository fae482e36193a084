-- Deletes the outcomes of the $superseded stages. Those among them that start afresh forget all their steps and children.
--
-- The others keep what their steps remember, but for the failures that stopped them: a failure after which another step
-- began was handled, and a replay must see it again. Waits that had not ended begin anew, and so do counts of attempts.
WITH superseded AS MATERIALIZED (
  SELECT *, (SELECT max(started_at) FROM step WHERE run_id = s.run_id AND position = s.position) AS last_began_at FROM $superseded s
), outcomes AS (
  DELETE FROM stage t USING superseded s WHERE t.run_id = ANY (ARRAY[s.run_id]) AND t.position = s.position
), cleanups AS (
  DELETE FROM cleanup t USING superseded s WHERE t.run_id = ANY (ARRAY[s.run_id]) AND t.position = s.position
), children AS (
  UPDATE child_set t SET position = CASE WHEN NOT is_afresh THEN t.position END, may_redrive = true
  FROM superseded s WHERE t.run_id = ANY (ARRAY[s.run_id]) AND t.position = s.position
), forgotten AS (
  DELETE FROM step t USING superseded s
  WHERE t.run_id = ANY (ARRAY[s.run_id]) AND t.position = s.position
    AND (is_afresh OR CASE WHEN finished_at IS NULL THEN kind <> 'run' ELSE result IS NULL AND finished_at >= last_began_at END)
  RETURNING t.run_id, name, kind, result
), reset AS (
  UPDATE step t SET failures = 0, retry_at = NULL FROM superseded s
  WHERE t.run_id = ANY (ARRAY[s.run_id]) AND t.position = s.position AND NOT is_afresh AND finished_at IS NULL AND kind = 'run'
)
-- A signal that was taken is awaited again. One that was not is still early.
DELETE FROM signal t USING forgotten f
WHERE t.run_id = ANY (ARRAY[f.run_id]) AND t.name = f.name AND f.kind = 'signal' AND f.result IS NOT NULL
