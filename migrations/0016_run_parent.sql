-- The run whose step created this one.
ALTER TABLE run ADD parent_id uuid;

-- What newer features keep about a run goes with it, whichever release purges it.
CREATE FUNCTION purge_with_runs() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  ids uuid[] := ARRAY(SELECT id FROM purged);
BEGIN
  WITH sets AS (DELETE FROM child_set WHERE run_id = ANY (ids) RETURNING id)
  DELETE FROM child WHERE set_id = ANY (ARRAY(SELECT id FROM sets));
  DELETE FROM recursion WHERE run_id = ANY (ids);
  DELETE FROM cleanup WHERE run_id = ANY (ids);
  DELETE FROM message WHERE run_id = ANY (ids);
  RETURN NULL;
END $$;

CREATE TRIGGER purge_with_runs AFTER DELETE ON run REFERENCING OLD TABLE AS purged EXECUTE FUNCTION purge_with_runs();
