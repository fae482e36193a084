-- All are the cursor's.
ALTER TABLE job
  -- As in `run`.
  ADD parent_id uuid,
  ADD has_children boolean NOT NULL DEFAULT false,
  -- An `Ending`, as JSON: the run's end is decided, and its clean-ups are under way.
  ADD ending text;

-- A trigger, so that no way to end a run can miss it, not even that of an older release.
CREATE FUNCTION tell_family() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  IF OLD.parent_id IS NOT NULL THEN
    INSERT INTO child_news (set_id, child_id) SELECT set_id, run_id FROM child WHERE run_id = OLD.run_id;
  END IF;
  IF OLD.has_children THEN
    PERFORM cancel_children(OLD.run_id, NULL, NULL, 'cancel');
  END IF;
  RETURN NULL;
END $$;

CREATE TRIGGER tell_family AFTER DELETE ON job FOR EACH ROW
WHEN ((OLD.parent_id IS NOT NULL OR OLD.has_children) AND OLD.branch = 0) EXECUTE FUNCTION tell_family();
