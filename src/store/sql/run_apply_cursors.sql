-- Writes a batch of changes, one to a run. A change with a fence is written only if the cursor still matches it;
-- one without is written under the run's lock.
--
-- `= ANY (ARRAY[...])` leaves the planner one way to join, by the primary key, however small it believes `job` to be.
WITH open AS NOT MATERIALIZED $open,
moved AS (
  UPDATE job SET ($columns) = ($new_columns), sequence = job.sequence + new.event_count, changed_at = clock()
  FROM open new
  WHERE job.run_id = ANY (ARRAY[new.run_id]) AND job.branch = new.branch
    AND (new.fence_token IS NULL OR job.token = new.fence_token AND job.writes = new.fence_writes)
  RETURNING job.run_id, job.definition_id, job.sequence, new.event_count, new.events
), ending AS NOT MATERIALIZED $ending,
ended AS (
  DELETE FROM job USING ending new
  WHERE job.run_id = ANY (ARRAY[new.run_id]) AND job.branch = new.branch
    AND (new.fence_token IS NULL OR job.token = new.fence_token AND job.writes = new.fence_writes)
  RETURNING job.run_id, job.queue, job.definition_id, job.sequence + new.event_count AS sequence, new.event_count, new.events,
            new.cost, new.tokens, new.status, new.error
), results AS (
  INSERT INTO result (run_id, definition_id, sequence, cost, tokens, status, error)
  SELECT run_id, definition_id, sequence, cost, tokens, status, error FROM ended
), tallied AS (
  -- Gate runs, whose queues are below zero, are no sample of real work.
  INSERT INTO tally_entry (definition_id, revision_id, completed, failed)
  SELECT definition_id, coalesce($revision, 0), sum((status = 'COMPLETED')::int), sum((status = 'FAILED')::int)
  FROM ended WHERE queue > 0 AND status <> 'CANCELLED' GROUP BY definition_id
), applied AS (
  SELECT * FROM moved UNION ALL SELECT run_id, definition_id, sequence, event_count, events FROM ended
), refused AS MATERIALIZED (
  -- The count spares the search when, as nearly always, none was.
  SELECT run_id FROM (SELECT run_id FROM open UNION ALL SELECT run_id FROM ending) asked
  WHERE (SELECT count(*) FROM applied) < $run_count AND run_id NOT IN (SELECT run_id FROM applied)
), stages AS (
  INSERT INTO stage (run_id, position, attempt, status, started_at, finished_at, worker_id, error, output)
  SELECT run_id, position, attempt, status, started_at, finished_at, worker_id, error, output
  FROM $stages s WHERE run_id NOT IN (SELECT run_id FROM refused)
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
