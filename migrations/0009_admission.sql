-- The one rule for a workflow's limit on concurrent runs. Whatever holds a run back or admits it asks these two.

-- The limit is that of the routed version, and holds for the runs of all versions. NULL is no limit.
CREATE FUNCTION run_limit(workflow_name text) RETURNS int LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
  RETURN (SELECT max_concurrent_runs FROM definition WHERE id = coalesce(
    (SELECT route FROM workflow WHERE name = workflow_name),
    (SELECT max(id + 0) FROM definition WHERE workflow = workflow_name)));
END $$;

-- How many more runs may be admitted, or NULL with no limit.
-- A run that is executing takes a place even if it was never admitted, because the limit came later.
CREATE FUNCTION free_places(workflow_name text) RETURNS int LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
  places int := run_limit(workflow_name);
BEGIN
  IF places IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN greatest(0, places - (
    SELECT count(DISTINCT run_id) FROM definition d, LATERAL (
      SELECT run_id FROM job WHERE admitted AND definition_id = d.id
      UNION ALL
      SELECT run_id FROM job WHERE queue = d.queue AND state = 'running') taken
    WHERE d.workflow = workflow_name));
END $$;

-- Above READ COMMITTED a transaction would not see that a version has been retired since it began. Locking the row
-- fails with 40001 if it has changed. The lock needs the owner's rights, and is given back at once.
CREATE FUNCTION require_unchanged(definition_id int) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path FROM CURRENT AS $$
BEGIN
  PERFORM FROM definition WHERE id = definition_id FOR SHARE;
  RAISE SQLSTATE 'HP000';
EXCEPTION WHEN SQLSTATE 'HP000' THEN
END $$;

-- Refuses new work on a version that nothing could run, and keeps it from being retired until the caller commits.
CREATE OR REPLACE FUNCTION require_open(definition_id int) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  found record;
BEGIN
  PERFORM pg_advisory_xact_lock_shared('definition'::regclass::oid::int, definition_id);
  IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
    PERFORM require_unchanged(definition_id);
  END IF;
  SELECT d.workflow, d.version, d.retired, w.closed INTO found
  FROM definition d JOIN workflow w ON w.name = d.workflow WHERE d.id = definition_id;
  IF found.closed THEN
    RAISE 'workflow % is closed: the current revision of its pool no longer has it', found.workflow USING ERRCODE = 'HP003';
  ELSIF found.retired THEN
    RAISE 'version % of workflow % is retired: no revision can run it any more', found.version, found.workflow USING ERRCODE = 'HP003';
  END IF;
END $$;

-- Creates a run for each input, and returns a row for each, in order.
--
-- `checked` lists the definitions whose schemas the caller has checked the inputs against, or is NULL to leave
-- that to the host. If the route picks another, nothing is created, and a row without a run id names it.
CREATE OR REPLACE FUNCTION create_runs(
  workflow_name text, version_name text, inputs text[], keys text[], run_config text, run_priority int,
  start_at timestamptz, trace text, checked int[], gate_of_revision int
) RETURNS TABLE (run_id uuid, definition_id int, created boolean)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
  flow workflow;
  picks int[];
  pick int;
  ids uuid[];
  existing uuid[];
  reused text;
  is_limited boolean := gate_of_revision IS NULL AND run_limit(workflow_name) IS NOT NULL;
BEGIN
  SELECT * INTO flow FROM workflow WHERE name = workflow_name;
  IF NOT FOUND THEN
    RAISE 'unknown workflow %: no worker has registered it', workflow_name USING ERRCODE = 'HP001';
  END IF;
  IF version_name IS NOT NULL THEN
    flow.ramp_percent := 0;
    SELECT id INTO flow.route FROM definition WHERE workflow = workflow_name AND version = version_name;
    IF NOT FOUND THEN
      RAISE 'workflow % has no version %', workflow_name, version_name USING ERRCODE = 'HP002';
    END IF;
  ELSIF flow.route IS NULL THEN
    RAISE 'workflow % has no route yet: the pool that registered it has not promoted it', workflow_name USING ERRCODE = 'HP002';
  END IF;

  -- A key that is already taken needs no route: its run is the answer even if the version has since retired.
  SELECT array_agg(CASE
           WHEN key IS NOT NULL AND (SELECT true FROM run WHERE workflow = workflow_name AND idempotency_key = key) THEN NULL
           WHEN random() * 100 < flow.ramp_percent THEN flow.ramp_route
           ELSE flow.route END),
         -- The calls of one SQL statement all have the same time, and need more random bits to differ in.
         array_agg(run_id_at(clock(), CASE cardinality(keys) WHEN 1 THEN (random() * 1048575)::bigint ELSE n END))
  INTO picks, ids
  FROM unnest(keys) WITH ORDINALITY AS k(key, n);

  FOREACH pick IN ARRAY ARRAY[flow.route, nullif(flow.ramp_route, flow.route)] LOOP
    CONTINUE WHEN (pick = ANY (picks)) IS NOT TRUE;
    IF gate_of_revision IS NULL THEN
      PERFORM require_open(pick);
    END IF;
    IF pick <> ALL (checked) THEN
      RETURN QUERY SELECT NULL::uuid, pick, false;
      RETURN;
    END IF;
  END LOOP;

  WITH new_run AS (
    INSERT INTO run (id, definition_id, priority, input_checked, workflow, idempotency_key, traceparent, config, input)
    SELECT id, definition_id, run_priority, checked IS NOT NULL, workflow_name, key, trace, run_config, input
    FROM unnest(ids, picks, keys, inputs) AS r(id, definition_id, key, input)
    WHERE definition_id IS NOT NULL
    ON CONFLICT (workflow, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
    RETURNING id, definition_id
  ), new_job AS (
    INSERT INTO job (run_id, branch, queue, definition_id, state, position, open_branches, sequence, priority, wake_at)
    SELECT r.id, branch, coalesce(-gate_of_revision, d.queue), d.id,
           CASE WHEN start_at > clock() AND branch = 0 THEN 'scheduled'
                WHEN start_at > clock() OR is_limited THEN 'held'
                WHEN branch = 0 AND d.first_branches > 0 THEN 'joining'
                ELSE 'ready' END::job_state,
           greatest(branch - 1, 0), d.first_branches, 1, run_priority,
           CASE WHEN start_at > clock() AND branch = 0 THEN start_at END
    FROM new_run r JOIN definition d ON d.id = r.definition_id, generate_series(0, d.first_branches) AS branch
  )
  -- The line is that of `EventKind::WorkflowCreated` in `model/event.rs`.
  INSERT INTO outbox (workflow, size, run_ids, sequences, events)
  SELECT workflow_name, count(*), array_agg(id), array_agg(1),
         array_agg(format('workflow.created %s %s {}', (extract(epoch FROM clock()) * 1000000)::bigint, definition_id))
  FROM (SELECT *, row_number() OVER () / 1000 AS page FROM new_run) r
  WHERE flow.sink IS NOT NULL
  GROUP BY page;

  IF array_remove(keys, NULL) = '{}' THEN
    RETURN QUERY SELECT *, true FROM unnest(ids, picks);
    RETURN;
  END IF;

  -- A new statement, so it also sees a run that a concurrent caller has just made with the same key.
  SELECT array_agg(coalesce(r.id, k.id) ORDER BY n), array_agg(coalesce(r.definition_id, k.pick) ORDER BY n),
         min(k.key) FILTER (WHERE CASE WHEN r.id <> k.id THEN NOT (same_json(r.input, k.input) AND same_json(r.config, run_config)) END)
  INTO existing, picks, reused
  FROM unnest(ids, picks, keys, inputs) WITH ORDINALITY AS k(id, pick, key, input, n)
  LEFT JOIN LATERAL (SELECT * FROM run WHERE workflow = workflow_name AND idempotency_key = k.key LIMIT 1) r ON true;
  IF reused IS NOT NULL THEN
    RAISE 'idempotency key % of workflow % was already used with a different input or config', quote_literal(reused), workflow_name
    USING ERRCODE = 'HP004';
  END IF;
  RETURN QUERY SELECT found_id, found_pick, found_id = new_id FROM unnest(existing, picks, ids) AS k(found_id, found_pick, new_id);
END $$;
