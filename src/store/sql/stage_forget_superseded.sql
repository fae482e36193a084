-- $1 the run, $2 the stages whose outcomes go, $3 the stages that start afresh.
-- The others keep their finished steps, and begin again the waits that had not ended well.
WITH outcomes AS (
  DELETE FROM stage WHERE run_id = $1 AND position = ANY ($2)
), steps AS (
  DELETE FROM step WHERE run_id = $1 AND (position = ANY ($3) OR position = ANY ($2) AND result IS NULL) RETURNING name, kind, result
)
-- A signal that was taken is awaited again. One that was not is still early.
DELETE FROM signal WHERE run_id = $1 AND name IN (SELECT name FROM steps WHERE kind = 'signal' AND result IS NOT NULL)
