-- Whether a set's counts may still change.
CREATE FUNCTION is_unsettled(of_set child_set) RETURNS boolean LANGUAGE sql STABLE
RETURN of_set.ended_at IS NULL OR (SELECT true FROM child_news WHERE set_id = of_set.id LIMIT 1) IS NOT NULL;

-- Has the children of one step, of one stage, or with neither of the whole run, cancelled.
CREATE FUNCTION cancel_children(parent uuid, stage_position int, step_name text, how text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  INSERT INTO child_news (set_id, command)
  SELECT id, how FROM child_set s
  WHERE run_id = parent AND (stage_position IS NULL OR position = stage_position) AND (step_name IS NULL OR step = step_name)
    AND NOT is_detached AND is_unsettled(s);
END $$;

-- Whether a finished run must be kept: its parent has yet to read it, or its children have yet to end.
CREATE FUNCTION is_needed_by_family(run uuid) RETURNS boolean LANGUAGE sql STABLE
RETURN (SELECT true FROM child_set s WHERE run_id = run AND NOT is_detached AND is_unsettled(s) LIMIT 1) IS NOT NULL
  OR (SELECT true FROM child_set s
      WHERE id = (SELECT set_id FROM child WHERE run_id = run) AND NOT is_detached AND position IS NOT NULL
        AND (SELECT result FROM step WHERE run_id = s.run_id AND position = s.position AND name = s.step) IS NULL
        AND (SELECT output FROM stage WHERE run_id = s.run_id AND position = s.position) IS NULL) IS NOT NULL;

-- Refuses a line of ancestors that is too long, or recursion that is too wide. Says whether `workflow_name` is in that line.
-- The limits are those of `model/limits.rs`.
CREATE FUNCTION check_recursion(parent uuid, workflow_name text, more int) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  line record;
  so_far int;
BEGIN
  WITH RECURSIVE ancestor AS (
    SELECT id, parent_id, workflow, 1 AS depth FROM run WHERE id = parent
    UNION ALL
    SELECT r.*, depth + 1 FROM ancestor a, LATERAL (SELECT id, parent_id, workflow FROM run WHERE id = a.parent_id LIMIT 1) r
  )
  SELECT max(depth) AS depth, bool_or(workflow = workflow_name) AS is_recursive, (array_agg(id ORDER BY depth DESC))[1] AS root
  INTO line FROM ancestor;
  IF line.depth > 100 THEN
    RAISE 'a child of workflow % would have more than 100 ancestors: does its recursion end?', workflow_name USING ERRCODE = 'HP005';
  END IF;
  IF line.is_recursive THEN
    INSERT INTO recursion VALUES (line.root, more)
    ON CONFLICT (run_id) DO UPDATE SET runs = recursion.runs + more RETURNING runs INTO so_far;
    IF so_far > 100000 THEN
      RAISE 'run % would have more than 100,000 recursive descendants, by workflow %: does its recursion end?',
        line.root, workflow_name USING ERRCODE = 'HP005';
    END IF;
  END IF;
  RETURN line.is_recursive;
END $$;

-- Creates the children of a step unless it has them, under the claim on its stage. Returns the first.
CREATE FUNCTION start_children(
  parent uuid, claim_branch int, claim_token bigint, stage_position int, stage_name text, step_name text, workflow_name text,
  version_name text, inputs text[], at_once int, stops boolean, detached boolean, trace text
) RETURNS uuid LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  found_set child_set;
  of_parent record;
  size int := cardinality(inputs);
  recurses boolean;
  take_turns boolean;
BEGIN
  SELECT * INTO found_set FROM child_set WHERE run_id = parent AND position = stage_position AND step = step_name;
  IF NOT FOUND THEN
    recurses := check_recursion(parent, workflow_name, size) AND NOT detached;
    take_turns := recurses OR coalesce(at_once < size, false);
    INSERT INTO child_set (run_id, position, stage_id, step, workflow, max_concurrent, stops_at_failure, is_detached,
                           is_recursive, total, waiting, open)
    VALUES (parent, stage_position, stage_name, step_name, workflow_name, at_once, stops, detached,
            recurses, size, size * take_turns::int, size * (NOT take_turns)::int)
    ON CONFLICT DO NOTHING RETURNING * INTO found_set;
    IF NOT FOUND THEN
      RAISE 'another execution has just created these children' USING ERRCODE = 'serialization_failure';
    END IF;

    SELECT priority, labels, traceparent, (SELECT queue FROM job WHERE run_id = parent AND branch = 0) INTO of_parent
    FROM run WHERE id = parent;
    INSERT INTO child (run_id, set_id, ordinal, state)
    SELECT run_id, found_set.id, ordinality - 1, CASE WHEN take_turns THEN 'WAITING' ELSE 'OPEN' END
    FROM create_runs(
      workflow_name, version_name, inputs, array_fill(NULL::text, ARRAY[size]), NULL, of_parent.priority,
      CASE WHEN take_turns THEN 'infinity'::timestamptz END, coalesce(trace, of_parent.traceparent), NULL,
      CASE WHEN of_parent.queue < 0 AND version_name IS NOT NULL THEN -of_parent.queue END, of_parent.labels, parent
    ) WITH ORDINALITY;
    INSERT INTO child_news (set_id) SELECT found_set.id WHERE take_turns;
  ELSIF found_set.may_redrive THEN
    UPDATE child_set SET may_redrive = false WHERE id = found_set.id AND may_redrive;
    INSERT INTO child_news (set_id, command) SELECT found_set.id, 'redrive' WHERE FOUND AND NOT found_set.is_detached;
  END IF;

  -- Last, so that the parent is not locked while many children are written.
  PERFORM FROM job WHERE run_id = parent AND branch = 0 FOR SHARE;
  IF (SELECT token FROM job WHERE run_id = parent AND branch = claim_branch) IS DISTINCT FROM claim_token
     OR (SELECT finished_at FROM step WHERE run_id = parent AND position = stage_position AND name = step_name) IS NOT NULL THEN
    RAISE 'the step has ended meanwhile' USING ERRCODE = 'HP005';
  END IF;
  RETURN (SELECT run_id FROM child WHERE set_id = found_set.id AND ordinal = 0);
END $$;

-- An older release would purge a child that its parent has yet to read, and redrive a parent or a child by itself.
CREATE OR REPLACE FUNCTION require_engine_for_deleted() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  relative uuid;
BEGIN
  PERFORM require_engine(ARRAY(SELECT DISTINCT definition_id FROM deleted));
  IF session_engine() < 2 THEN
    SELECT run_id INTO relative FROM deleted d
    WHERE is_needed_by_family(run_id) OR (SELECT true FROM child_set WHERE run_id = d.run_id LIMIT 1) LIMIT 1;
    IF FOUND THEN
      RAISE 'run % has a parent or children, and needs a newer hostpool than this program: upgrade it', relative
      USING ERRCODE = 'HP006';
    END IF;
  END IF;
  RETURN NULL;
END $$;
