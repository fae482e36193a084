SELECT id, config, CASE WHEN octet_length(input) <= $bytes THEN input END AS input,
       ARRAY(SELECT DISTINCT position FROM step WHERE run_id = run.id AND finished_at IS NOT NULL) AS remembered
FROM run WHERE id = ANY ($runs)
