-- The rest of a change: branches, clean-ups, durable steps and the journal.
, kept_branches AS (
  INSERT INTO job (run_id, branch, {job})
  SELECT run_id, branch, {job} FROM $kept_branches kept WHERE run_id NOT IN (SELECT run_id FROM refused)
  ON CONFLICT (run_id, branch) DO UPDATE SET ({job}) = ({excluded.job}), changed_at = clock()
), gone_branches AS (
  DELETE FROM job USING $gone_branches gone WHERE job.run_id = ANY (ARRAY[gone.run_id]) AND job.branch = gone.branch
), cleanups AS (
  INSERT INTO cleanup (run_id, position, attempt, status, started_at, finished_at, worker_id, error) SELECT * FROM $cleanups c
), steps AS (
  INSERT INTO step (run_id, position, name, kind, action, started_at, deadline, finished_at, result, error, failures, retry_at)
  SELECT run_id, position, name, CASE WHEN is_action THEN 'wait' ELSE kind END, CASE WHEN is_action THEN kind END,
         started_at, deadline, finished_at, result, error, failures, retry_at
  FROM $steps s, LATERAL (SELECT kind NOT IN ('run', 'sleep', 'wait', 'signal') AS is_action) a WHERE run_id NOT IN (SELECT run_id FROM refused)
  ON CONFLICT (run_id, position, name) DO UPDATE
    SET finished_at = excluded.finished_at, result = excluded.result, error = excluded.error, failures = excluded.failures,
        retry_at = excluded.retry_at
), entries AS (
  INSERT INTO journal (run_id, kind, stage_id, attempt, at, entry)
  SELECT run_id, kind, stage_id, attempt, at, entry FROM $journal e WHERE run_id NOT IN (SELECT run_id FROM refused)
)
