-- The next flush lifts a hold that is left empty.
WITH released AS (
  UPDATE event_hold h
  SET retry_at = clock(), failures = 0, first_failed_at = NULL, last_error = NULL
  WHERE retry_at IS NULL
    AND ($workflow::text IS NULL OR workflow = $workflow)
    AND ($run::uuid IS NULL OR run_id = $run)
    AND ($sequence::int IS NULL
         OR $sequence = (SELECT min(sequence) FROM held_event WHERE run_id = h.run_id))
  RETURNING run_id
), discarded AS (
  DELETE FROM held_event e USING released r
  WHERE $discard AND e.run_id = ANY (ARRAY[r.run_id])
    AND e.sequence = (SELECT min(sequence) FROM held_event WHERE run_id = r.run_id)
)
SELECT count(*) FROM released
