-- Up to $runs holds of each workflow. The workflows take turns, a hold each, until their events
-- have $bytes. A hold whose events were all discarded is read too, so that it gets lifted.
WITH due AS MATERIALIZED (
  SELECT h.*, place, row_number() OVER (PARTITION BY place ORDER BY retry_at) AS turn,
         (SELECT json_build_object('labels', labels, 'parentRunId', parent_id)::text FROM run
          WHERE id = h.run_id AND (labels IS NOT NULL OR parent_id IS NOT NULL) IS TRUE) AS context
  FROM unnest($workflows::text[]) WITH ORDINALITY AS w(name, place), LATERAL (
    SELECT run_id, workflow, failures, first_failed_at, retry_at, last_error, oldest_at
    FROM event_hold WHERE workflow = w.name AND retry_at <= clock() ORDER BY retry_at LIMIT $runs) h
), measured AS (
  SELECT run_id, sequence,
         sum(bytes) OVER (ORDER BY turn, place, sequence
                          ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
  FROM due LEFT JOIN LATERAL (
    SELECT sequence, octet_length(event) + coalesce(octet_length(due.context), 0) AS bytes FROM held_event
    WHERE run_id = due.run_id ORDER BY sequence LIMIT 100) head ON true
), page AS (
  SELECT run_id, max(sequence) AS last FROM measured WHERE coalesce(before, 0) < $bytes
  GROUP BY run_id
)
SELECT run_id, workflow, failures, first_failed_at, retry_at, last_error, oldest_at, context,
       coalesce(sequences, '{}') AS sequences, coalesce(events, '{}') AS events
FROM page JOIN due USING (run_id), LATERAL (
  SELECT array_agg(sequence ORDER BY sequence) AS sequences,
         array_agg(event ORDER BY sequence) AS events
  FROM held_event WHERE run_id = page.run_id AND sequence <= page.last) e
ORDER BY turn, place
