-- $1 a workflow or NULL, $2 a run or NULL, $3 whether to drop the dead letter. The next flush lifts an empty hold.
WITH released AS (
  UPDATE event_hold SET retry_at = clock(), failures = 0, first_failed_at = NULL, last_error = NULL
  WHERE retry_at IS NULL AND ($1::text IS NULL OR workflow = $1) AND ($2::uuid IS NULL OR run_id = $2)
  RETURNING run_id
), discarded AS (
  DELETE FROM held_event e USING released r
  WHERE $3 AND e.run_id = ANY (ARRAY[r.run_id]) AND e.sequence = (SELECT min(sequence) FROM held_event WHERE run_id = r.run_id)
)
SELECT count(*) FROM released
