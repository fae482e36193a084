-- Against moving a run from or to a version that needs a newer engine.
CREATE TRIGGER require_engine AFTER UPDATE OF definition_id ON run FOR EACH ROW EXECUTE FUNCTION require_engine_for_row();
