SELECT position, name, coalesce(action, kind) AS kind, started_at, deadline, finished_at, error, failures, retry_at,
       CASE WHEN NOT lacks_result THEN result END AS result, lacks_result
FROM (SELECT *, result IS NOT NULL AND sum(octet_length(result)) OVER (ORDER BY name) > $result_bytes AS lacks_result
      FROM step WHERE run_id = $run AND position = $position) s
