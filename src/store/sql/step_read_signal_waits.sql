SELECT position, name, kind, started_at, deadline, finished_at, result, error, failures, retry_at
FROM step WHERE run_id = $run AND name = $name AND kind = 'signal'
