-- Writes the holds as they now stand. Those of the retried runs with no events left are lifted.
WITH lifted AS (
  DELETE FROM event_hold h
  WHERE run_id = ANY ($retried)
    AND (SELECT true FROM held_event WHERE run_id = h.run_id LIMIT 1) IS NULL
  RETURNING run_id
)
UPDATE event_hold h
SET failures = new.failures, first_failed_at = new.first_failed_at, retry_at = new.retry_at,
    last_error = new.last_error, oldest_at = new.oldest_at
FROM $holds new
WHERE h.run_id = ANY (ARRAY[new.run_id]) AND new.run_id NOT IN (SELECT run_id FROM lifted)
