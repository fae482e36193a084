-- The attempts before the stage last made progress. They no longer count against its retry policy.
ALTER TABLE job ADD forgiven_attempts int NOT NULL DEFAULT 0;

-- Against ending a run, as a cancellation does. The condition spares the runs that any release can execute.
CREATE TRIGGER require_engine AFTER DELETE ON job FOR EACH ROW WHEN (OLD.queue <> OLD.definition_id)
EXECUTE FUNCTION require_engine_for_row();
