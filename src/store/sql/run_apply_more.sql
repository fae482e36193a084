-- The rest of a change: branches, durable steps and the journal.
, kept_branches AS (
  INSERT INTO job (run_id, branch, queue, definition_id, state, position, attempt, losses, writes, priority, has_steps,
                   interrupted, token, started_at, wake_at, lease_until, cap_at, host_id, awaits)
  SELECT run_id, branch, queue, definition_id, state, position, attempt, losses, writes, priority, has_steps,
         interrupted, token, started_at, wake_at, lease_until, cap_at, host_id, awaits
  FROM json_populate_recordset(NULL::job, $44::json)
  WHERE run_id NOT IN (SELECT run_id FROM refused)
  ON CONFLICT (run_id, branch) DO UPDATE
  SET queue = excluded.queue, definition_id = excluded.definition_id, state = excluded.state, attempt = excluded.attempt,
      losses = excluded.losses, writes = excluded.writes, has_steps = excluded.has_steps, interrupted = excluded.interrupted,
      token = excluded.token, started_at = excluded.started_at, wake_at = excluded.wake_at, lease_until = excluded.lease_until,
      cap_at = excluded.cap_at, host_id = excluded.host_id, awaits = excluded.awaits, changed_at = clock()
), gone_branches AS (
  DELETE FROM job USING unnest($45::uuid[], $46::int[]) AS gone(run_id, branch)
  WHERE job.run_id = ANY (ARRAY[gone.run_id]) AND job.branch = gone.branch
), steps AS (
  INSERT INTO step (run_id, position, name, kind, started_at, deadline, finished_at, result)
  SELECT * FROM unnest(
    $47::uuid[], $48::int[], $49::text[], $50::text[], $51::timestamptz[], $52::timestamptz[], $53::timestamptz[], $54::text[]
  ) AS s(run_id)
  WHERE run_id NOT IN (SELECT run_id FROM refused)
  ON CONFLICT (run_id, position, name) DO UPDATE SET finished_at = excluded.finished_at, result = excluded.result
), entries AS (
  INSERT INTO journal (run_id, kind, stage_id, attempt, at, entry)
  SELECT * FROM unnest($55::uuid[], $56::text[], $57::text[], $58::int[], $59::timestamptz[], $60::text[]) AS e(run_id)
  WHERE run_id NOT IN (SELECT run_id FROM refused)
)
