-- Locks the cursors in the order of $ids.
SELECT {read job}, r.created_at, r.idempotency_key, {now}
FROM unnest($ids) AS wanted(id), LATERAL (SELECT * FROM job WHERE run_id = wanted.id AND branch = 0 FOR UPDATE $waiting) j,
     LATERAL (SELECT created_at, idempotency_key FROM run WHERE id = j.run_id LIMIT 1) r
