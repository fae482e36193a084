-- Writes a batch of changes, one to a run. A change with a fence is written only if the cursor still matches it;
-- one without is written under the run's lock.
--
-- `= ANY (ARRAY[...])` leaves the planner one way to join, by the primary key, however small it believes `job` to be.
WITH open AS MATERIALIZED (
  SELECT 0 AS branch, * FROM unnest(
    $1::uuid[], $2::bigint[], $3::int[], $4::int[], $5::text[], $6::int[], $7::int[], $8::text[], $9::int[], $10::int[],
    $11::int[], $12::int[], $13::int[], $14::bool[], $15::bool[], $16::bool[], $17::bigint[], $18::bigint[], $19::bigint[],
    $20::timestamptz[], $21::timestamptz[], $22::timestamptz[], $23::timestamptz[], $24::uuid[], $25::text[]
  ) AS c(run_id, fence_token, fence_writes, event_count, events, queue, definition_id, state, position, attempt,
         losses, writes, open_branches, has_steps, interrupted, begun, cost, tokens, token,
         started_at, wake_at, lease_until, cap_at, host_id, awaits)
), moved AS (
  UPDATE job SET queue = c.queue, definition_id = c.definition_id, state = c.state::job_state, position = c.position,
    attempt = c.attempt, losses = c.losses, writes = c.writes, open_branches = c.open_branches, has_steps = c.has_steps,
    interrupted = c.interrupted, begun = c.begun, cost = c.cost, tokens = c.tokens, token = c.token, started_at = c.started_at,
    wake_at = c.wake_at, lease_until = c.lease_until, cap_at = c.cap_at, host_id = c.host_id,
    awaits = string_to_array(c.awaits, ','), sequence = job.sequence + c.event_count, changed_at = clock()
  FROM open c
  WHERE job.run_id = ANY (ARRAY[c.run_id]) AND job.branch = c.branch
    AND (c.fence_token IS NULL OR job.token = c.fence_token AND job.writes = c.fence_writes)
  RETURNING job.run_id, job.definition_id, job.sequence, c.event_count, c.events
), ending AS MATERIALIZED (
  SELECT 0 AS branch, * FROM unnest(
    $26::uuid[], $27::bigint[], $28::int[], $29::int[], $30::text[], $31::bigint[], $32::bigint[], $33::text[], $34::text[]
  ) AS c(run_id, fence_token, fence_writes, event_count, events, cost, tokens, status, error)
), ended AS (
  DELETE FROM job USING ending c
  WHERE job.run_id = ANY (ARRAY[c.run_id]) AND job.branch = c.branch
    AND (c.fence_token IS NULL OR job.token = c.fence_token AND job.writes = c.fence_writes)
  RETURNING job.run_id, job.definition_id, job.sequence + c.event_count AS sequence, c.event_count, c.events,
            c.cost, c.tokens, c.status, c.error
), results AS (
  INSERT INTO result (run_id, definition_id, sequence, cost, tokens, status, error)
  SELECT run_id, definition_id, sequence, cost, tokens, status, error FROM ended
), applied AS (
  SELECT * FROM moved UNION ALL SELECT run_id, definition_id, sequence, event_count, events FROM ended
), refused AS MATERIALIZED (
  SELECT run_id FROM unnest($1 || $26) AS asked(run_id)
  WHERE (SELECT count(*) FROM applied) < cardinality($1) + cardinality($26) AND run_id NOT IN (SELECT run_id FROM applied)
), stages AS (
  INSERT INTO stage (run_id, position, attempt, status, started_at, finished_at, worker_id, error, output)
  SELECT * FROM unnest(
    $35::uuid[], $36::int[], $37::int[], $38::text[], $39::timestamptz[], $40::timestamptz[], $41::text[], $42::text[], $43::text[]
  ) AS s(run_id)
  WHERE run_id NOT IN (SELECT run_id FROM refused)
), events AS (
  INSERT INTO outbox (workflow, size, run_ids, sequences, events)
  SELECT w.name, size, run_ids, sequences, events
  FROM (SELECT definition_id, sum(event_count) AS size, array_agg(run_id) AS run_ids, array_agg(sequence) AS sequences,
               array_agg(events) AS events
        FROM applied WHERE event_count > 0 GROUP BY definition_id) batch,
       LATERAL (SELECT name FROM workflow
                WHERE name = (SELECT workflow FROM definition WHERE id = batch.definition_id) AND sink IS NOT NULL LIMIT 1) w
  RETURNING true
)
