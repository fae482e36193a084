-- $2 to $7 the holds as they now stand. Those of the retried runs $1 that have no events left are lifted.
WITH lifted AS (
  DELETE FROM event_hold h WHERE run_id = ANY ($1) AND (SELECT true FROM held_event WHERE run_id = h.run_id LIMIT 1) IS NULL
  RETURNING run_id
)
UPDATE event_hold h
SET failures = new.failures, first_failed_at = new.first_failed_at, retry_at = new.retry_at, last_error = new.last_error,
    oldest_at = new.oldest_at
FROM unnest($2::uuid[], $3::int[], $4::timestamptz[], $5::timestamptz[], $6::text[], $7::timestamptz[])
  AS new(run_id, failures, first_failed_at, retry_at, last_error, oldest_at)
WHERE h.run_id = ANY (ARRAY[new.run_id]) AND new.run_id NOT IN (SELECT run_id FROM lifted)
