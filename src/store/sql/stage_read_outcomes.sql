SELECT run_id, position, attempt, status, started_at, finished_at, worker_id, error,
       CASE WHEN octet_length(output) <= $output_bytes THEN output END AS output
FROM $wanted wanted, LATERAL (SELECT * FROM outcome WHERE run_id = wanted.id AND position >= first ORDER BY position) s
