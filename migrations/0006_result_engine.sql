-- Against purging or redriving a run of a version that needs a newer engine.
CREATE FUNCTION require_engine_for_deleted() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  PERFORM require_engine(ARRAY(SELECT DISTINCT definition_id FROM deleted));
  RETURN NULL;
END $$;

CREATE TRIGGER require_engine AFTER DELETE ON result REFERENCING OLD TABLE AS deleted
EXECUTE FUNCTION require_engine_for_deleted();
