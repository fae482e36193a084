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
