-- Locks the cursors in the order of $ids.
SELECT {read job}, (SELECT created_at FROM run WHERE run.id = j.run_id), {now}
FROM unnest($ids) AS wanted(id), LATERAL (SELECT * FROM job WHERE run_id = wanted.id AND branch = 0 FOR UPDATE) j
