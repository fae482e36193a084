-- Writes a batch of changes, one to a run. A change with a fence is written only if the cursor still matches it;
-- one without is written under the run's lock.
--
-- `= ANY (ARRAY[...])` leaves the planner one way to join, by the primary key, however small it believes `job` to be.
-- `unnest` is in the select list because in FROM it would first copy each array into a store of its own.
WITH open AS MATERIALIZED (
  SELECT 0 AS branch,
    unnest($1::uuid[]) AS run_id, unnest($2::bigint[]) AS fence_token, unnest($3::int[]) AS fence_writes,
    unnest($4::int[]) AS event_count, unnest($5::text[]) AS events, unnest($6::int[]) AS queue,
    unnest($7::int[]) AS definition_id, unnest($8::text[]) AS state, unnest($9::int[]) AS position,
    unnest($10::int[]) AS attempt, unnest($11::int[]) AS losses, unnest($12::int[]) AS writes,
    unnest($13::int[]) AS open_branches, unnest($14::bool[]) AS has_steps, unnest($15::bool[]) AS interrupted,
    unnest($16::bool[]) AS begun, unnest($17::bigint[]) AS cost, unnest($18::bigint[]) AS tokens,
    unnest($19::bigint[]) AS token, unnest($20::timestamptz[]) AS started_at, unnest($21::timestamptz[]) AS wake_at,
    unnest($22::timestamptz[]) AS lease_until, unnest($23::timestamptz[]) AS cap_at, unnest($24::uuid[]) AS host_id,
    unnest($25::text[]) AS awaits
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
  SELECT 0 AS branch,
    unnest($26::uuid[]) AS run_id, unnest($27::bigint[]) AS fence_token, unnest($28::int[]) AS fence_writes,
    unnest($29::int[]) AS event_count, unnest($30::text[]) AS events, unnest($31::bigint[]) AS cost,
    unnest($32::bigint[]) AS tokens, unnest($33::text[]) AS status, unnest($34::text[]) AS error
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
  SELECT * FROM (SELECT
    unnest($35::uuid[]) AS run_id, unnest($36::int[]) AS position, unnest($37::int[]) AS attempt,
    unnest($38::text[]) AS status, unnest($39::timestamptz[]) AS started_at, unnest($40::timestamptz[]) AS finished_at,
    unnest($41::text[]) AS worker_id, unnest($42::text[]) AS error, unnest($43::text[]) AS output) s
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
