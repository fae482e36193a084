-- Deletes the outcomes of the $superseded stages. Those among them that start $afresh forget all their steps.
--
-- The others keep what their steps remember, but for the failures that stopped them: a failure after which another step
-- began was handled, and a replay must see it again. Waits that had not ended begin anew, and so do counts of attempts.
WITH outcomes AS (
  DELETE FROM stage WHERE run_id = $run AND position = ANY ($superseded)
), latest AS MATERIALIZED (
  SELECT position, max(started_at) AS began_at FROM step WHERE run_id = $run AND position = ANY ($superseded) GROUP BY position
), forgotten AS (
  DELETE FROM step s
  WHERE run_id = $run AND (position = ANY ($afresh) OR position = ANY ($superseded) AND CASE
    WHEN finished_at IS NULL THEN kind <> 'run'
    ELSE result IS NULL AND finished_at >= (SELECT began_at FROM latest WHERE position = s.position) END)
  RETURNING name, kind, result
), reset AS (
  UPDATE step SET failures = 0, retry_at = NULL
  WHERE run_id = $run AND position = ANY ($superseded) AND position <> ALL ($afresh) AND finished_at IS NULL AND kind = 'run'
)
-- A signal that was taken is awaited again. One that was not is still early.
DELETE FROM signal WHERE run_id = $run AND name IN (SELECT name FROM forgotten WHERE kind = 'signal' AND result IS NOT NULL)
