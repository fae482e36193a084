-- $1 the workflows, $2 the runs wanted of each.
SELECT h.run_id, h.workflow, failures, first_failed_at, retry_at, last_error, oldest_at,
       coalesce(sequences, '{}') AS sequences, coalesce(events, '{}') AS events
FROM unnest($1::text[]) AS w(name),
     LATERAL (SELECT * FROM event_hold WHERE workflow = w.name AND retry_at <= clock() ORDER BY retry_at LIMIT $2) h,
     LATERAL (SELECT array_agg(sequence ORDER BY sequence) AS sequences, array_agg(event ORDER BY sequence) AS events
              FROM (SELECT * FROM held_event WHERE run_id = h.run_id ORDER BY sequence LIMIT 100) head) e
