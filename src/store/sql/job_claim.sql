-- A job that changed after this statement began has a `ctid` that the update cannot see, and is left for the next claim.
-- So what is read beside a claimed job, such as its steps, is never older than the job.
, picked AS MATERIALIZED (
  SELECT tid, $first_token + row_number() OVER () - 1 AS token FROM (
    SELECT tid FROM queues q, LATERAL (
      SELECT ctid AS tid, priority, run_id FROM job
      WHERE queue = q.id AND state = $state::job_state AND (host_id IS DISTINCT FROM $host OR lease_until <= clock())
        AND (q.id <> ALL ($limited_queues) OR (SELECT admitted FROM job c WHERE c.run_id = job.run_id AND c.branch = 0))
      ORDER BY priority DESC, run_id LIMIT $wanted
      FOR UPDATE SKIP LOCKED) head
    ORDER BY priority DESC, run_id LIMIT $wanted) best
), claimed AS (
  UPDATE job SET state = 'running', token = picked.token, writes = 0, host_id = $host,
    lease_until = clock() + make_interval(secs => $lease_seconds), cap_at = clock() + make_interval(secs => $cap_seconds)
  FROM picked WHERE job.ctid = picked.tid
  RETURNING job.*
)
SELECT {read job}, {now}, r.created_at, r.idempotency_key, r.input_checked, r.config, r.traceparent,
  -- The last value before the cursor, and where it is from. The host knows whether it is the stage's input.
  r.cursor_position - 1,
  CASE WHEN r.cursor_position > 0
       THEN (SELECT output FROM stage WHERE run_id = j.run_id AND position = r.cursor_position - 1 AND octet_length(output) <= $bytes_each)
       WHEN octet_length(r.input) <= $bytes_each THEN r.input END,
  CASE WHEN NOT j.has_steps THEN '{}' ELSE (
    SELECT CASE WHEN count(*) < 32 AND coalesce(sum(octet_length(result)), 0) <= $bytes_each AND coalesce(max(failures), 0) = 0
                THEN coalesce(array_agg((position, name, coalesce(action, kind), started_at, deadline, finished_at, result)), '{}') END
    FROM (SELECT * FROM step WHERE run_id = j.run_id AND position >= j.position LIMIT 32) s) END
FROM claimed j, LATERAL (
  SELECT *, CASE j.branch WHEN 0 THEN j.position ELSE (SELECT position FROM job WHERE run_id = j.run_id AND branch = 0) END
            AS cursor_position
  FROM run WHERE id = j.run_id LIMIT 1) r
