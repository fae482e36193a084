-- Creating runs, with labels and a parent. The limits are those of `model/limits.rs`.

-- `labels` as a run keeps them: an object of strings, or NULL for none. A number or a boolean becomes its text.
CREATE FUNCTION checked_labels(labels jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  label record;
  kept jsonb := '{}';
  total int := 0;
BEGIN
  IF jsonb_typeof(labels) <> 'object' THEN
    RAISE 'labels are a JSON object, such as {"tenant": "acme"}' USING ERRCODE = 'HP005';
  END IF;
  FOR label IN SELECT key AS name, jsonb_typeof(value) AS type, value #>> '{}' AS text FROM jsonb_each(labels) LOOP
    CONTINUE WHEN label.type = 'null';
    total := total + 1;
    IF total > 32 THEN
      RAISE 'a run has at most 32 labels' USING ERRCODE = 'HP005';
    ELSIF octet_length(label.name) > 63 OR label.name !~ '^[A-Za-z0-9_./-]+$' THEN
      RAISE 'the label name % must be 1 to 63 ASCII letters, digits or any of _ . / -', to_json(left(label.name, 80))
      USING ERRCODE = 'HP005';
    ELSIF label.type IN ('object', 'array') THEN
      RAISE 'the label % is an %, and must be a string, a number or a boolean', label.name, label.type USING ERRCODE = 'HP005';
    ELSIF octet_length(label.text) NOT BETWEEN 1 AND 255 THEN
      RAISE 'the value of the label % must be 1 to 255 bytes long', label.name USING ERRCODE = 'HP005';
    END IF;
    kept := kept || jsonb_build_object(label.name, label.text);
  END LOOP;
  RETURN nullif(kept, '{}');
END $$;

-- The JSON text `input` without the escapes that the database cannot turn into text: NUL, half a surrogate pair, and
-- in a database that is not in UTF-8 all but ASCII.
CREATE FUNCTION without_unreadable_escapes(input text) RETURNS text LANGUAGE sql STABLE
RETURN regexp_replace(
  input,
  CASE getdatabaseencoding() WHEN 'UTF8' THEN $re$(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u0000|\\u[dD][89a-fA-F]..$re$
                             ELSE $re$(\\\\|\\u00[1-7].|\\u000[^0])|\\u....$re$ END,
  $re$\1$re$, 'g');

-- What the JSON text `input` has at a JSON Pointer, or NULL. It is read as `json`, which builds no tree and takes any number.
CREATE FUNCTION json_at(input text, pointer text) RETURNS json LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
  path text[] := string_to_array(pointer, '/');
BEGIN
  path := path[2:];
  FOR i IN 1..cardinality(path) LOOP
    path[i] := replace(replace(path[i], '~1', '/'), '~0', '~');
  END LOOP;
  RETURN input::json #> path;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
  RETURN without_unreadable_escapes(input)::json #> path;
END $$;

-- A run's labels: those that `pointers` find in its input, and the `given` ones over them.
CREATE FUNCTION labels_for(input text, pointers jsonb, given jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT AS $$
DECLARE
  labels jsonb := coalesce(given, '{}');
  wanted record;
  value json;
BEGIN
  FOR wanted IN SELECT * FROM jsonb_each_text(pointers) AS p(name, pointer) LOOP
    CONTINUE WHEN labels ? wanted.name;
    value := json_at(input, wanted.pointer);
    IF json_typeof(value) IN ('object', 'array') THEN
      RAISE 'the input has an % at %, where the label % needs a string, a number or a boolean',
        json_typeof(value), wanted.pointer, wanted.name USING ERRCODE = 'HP005';
    END IF;
    labels := labels || jsonb_build_object(wanted.name, nullif(value #>> '{}', ''));
  END LOOP;
  RETURN checked_labels(labels);
END $$;

-- Creates a run for each input, and returns a row for each, in order.
--
-- `checked` lists the definitions whose schemas the caller has checked the inputs against, or is NULL to leave
-- that to the host. If the route picks another, nothing is created, and a row without a run id names it.
-- `run_labels` go over those that the definition takes from each input. `parent` makes the runs its children.
-- With a `start_at` of infinity they wait, without a timer, until their parent lets them start.
CREATE FUNCTION create_runs(
  workflow_name text, version_name text, inputs text[], keys text[], run_config text, run_priority int,
  start_at timestamptz, trace text, checked int[], gate_of_revision int, run_labels jsonb, parent uuid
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
  has_pointers boolean;
  -- For each input. NULL if none of them has a label.
  labels_of_runs jsonb[];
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
         array_agg(run_id_at(clock(), CASE cardinality(keys) WHEN 1 THEN (random() * 1048575)::bigint ELSE n END)),
         EXISTS (SELECT FROM definition WHERE id IN (flow.route, flow.ramp_route) AND label_pointers IS NOT NULL)
  INTO picks, ids, has_pointers
  FROM unnest(keys) WITH ORDINALITY AS k(key, n);

  FOREACH pick IN ARRAY ARRAY[flow.route, nullif(flow.ramp_route, flow.route)] LOOP
    CONTINUE WHEN (pick = ANY (picks)) IS NOT TRUE;
    -- A parent names a version only if its own host serves it.
    IF gate_of_revision IS NULL AND (parent IS NULL OR version_name IS NULL) THEN
      PERFORM require_open(pick);
    END IF;
    IF pick <> ALL (checked) THEN
      RETURN QUERY SELECT NULL::uuid, pick, false;
      RETURN;
    END IF;
  END LOOP;

  IF run_labels IS NOT NULL THEN
    run_labels := checked_labels(run_labels);
  END IF;
  IF has_pointers THEN
    SELECT array_agg(labels_for(input, (SELECT label_pointers FROM definition WHERE id = r.pick), run_labels) ORDER BY n)
    INTO labels_of_runs FROM unnest(picks, inputs) WITH ORDINALITY AS r(pick, input, n);
  ELSIF run_labels IS NOT NULL THEN
    labels_of_runs := array_fill(run_labels, ARRAY[cardinality(inputs)]);
  END IF;

  WITH new_run AS (
    INSERT INTO run (id, definition_id, priority, input_checked, workflow, idempotency_key, traceparent, config, input,
                     labels, parent_id)
    SELECT id, definition_id, run_priority, checked IS NOT NULL, workflow_name, key, trace, run_config, input,
           labels, parent
    FROM unnest(ids, picks, keys, inputs, labels_of_runs) AS r(id, definition_id, key, input, labels)
    WHERE definition_id IS NOT NULL
    ON CONFLICT (workflow, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
    RETURNING id, definition_id
  ), new_job AS (
    INSERT INTO job (run_id, branch, queue, definition_id, state, position, open_branches, sequence, priority, wake_at, parent_id)
    SELECT r.id, branch, coalesce(-gate_of_revision, d.queue), d.id,
           CASE WHEN start_at > clock() AND branch = 0 THEN 'scheduled'
                WHEN start_at > clock() OR is_limited THEN 'held'
                WHEN branch = 0 AND d.first_branches > 0 THEN 'joining'
                ELSE 'ready' END::job_state,
           greatest(branch - 1, 0), d.first_branches, 1, run_priority,
           CASE WHEN start_at > clock() AND branch = 0 THEN nullif(start_at, 'infinity') END,
           CASE WHEN branch = 0 THEN parent END
    FROM new_run r JOIN definition d ON d.id = r.definition_id, generate_series(0, d.first_branches) AS branch
  )
  -- The line is that of `EventKind::WorkflowCreated` in `model/event.rs`.
  INSERT INTO outbox (workflow, size, run_ids, sequences, events)
  SELECT workflow_name, count(*), array_agg(id), array_agg(1),
         array_agg(format('workflow.created %s %s {}', (extract(epoch FROM clock()) * 1000000)::bigint, definition_id))
  FROM (SELECT *, row_number() OVER () / 1000 AS page FROM new_run) r
  WHERE flow.sink IS NOT NULL
  GROUP BY page;

  IF labels_of_runs IS NOT NULL THEN
    INSERT INTO run_label (name, value, run_id)
    SELECT label.key, label.value, new_id
    FROM unnest(ids) AS new_id, jsonb_each_text((SELECT labels FROM run WHERE id = new_id)) AS label;
  END IF;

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

-- As 0.1 calls it.
CREATE OR REPLACE FUNCTION create_runs(
  workflow_name text, version_name text, inputs text[], keys text[], run_config text, run_priority int,
  start_at timestamptz, trace text, checked int[], gate_of_revision int
) RETURNS TABLE (run_id uuid, definition_id int, created boolean) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  RETURN QUERY SELECT * FROM create_runs(workflow_name, version_name, inputs, keys, run_config, run_priority,
                                         start_at, trace, checked, gate_of_revision, NULL, NULL);
END $$;

-- Users' views and functions may depend on these, so they give up their name and are not dropped.
ALTER FUNCTION create_run(text, text, text) RENAME TO create_run_without_labels;
ALTER FUNCTION create_run(text, json, text) RENAME TO create_run_without_labels;
ALTER FUNCTION create_run(text, jsonb, text) RENAME TO create_run_without_labels;

-- The SQL interface. It joins the caller's transaction and sends no NOTIFY: hosts find the run at their next poll.
CREATE FUNCTION create_run(workflow text, input text, idempotency_key text DEFAULT NULL, labels jsonb DEFAULT NULL) RETURNS uuid
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  IF input IS NULL THEN
    RAISE 'the input is SQL NULL; pass ''null'' for the JSON value' USING ERRCODE = 'HP005';
  ELSIF octet_length(input) > 32 * 1024 * 1024 THEN
    RAISE 'the input is larger than the limit of 32 MiB' USING ERRCODE = 'HP005';
  ELSIF octet_length(idempotency_key) NOT BETWEEN 1 AND 255 THEN
    RAISE 'an idempotency key is 1 to 255 bytes long' USING ERRCODE = 'HP005';
  END IF;
  RETURN (SELECT run_id FROM create_runs(workflow, NULL, ARRAY[input::json::text], ARRAY[idempotency_key],
                                         NULL, 5, NULL, NULL, NULL, NULL, labels, NULL));
END $$;

CREATE FUNCTION create_run(workflow text, input json, idempotency_key text DEFAULT NULL, labels jsonb DEFAULT NULL) RETURNS uuid
LANGUAGE sql RETURN create_run(workflow, input::text, idempotency_key, labels);

CREATE FUNCTION create_run(workflow text, input jsonb, idempotency_key text DEFAULT NULL, labels jsonb DEFAULT NULL) RETURNS uuid
LANGUAGE sql RETURN create_run(workflow, input::text, idempotency_key, labels);
