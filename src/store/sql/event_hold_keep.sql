-- Keeps events that were not delivered, and makes sure that each of their runs has a hold.
WITH kept AS $kept,
holds AS (
  INSERT INTO event_hold (run_id, workflow, failures, retry_at, oldest_at)
  SELECT DISTINCT run_id, workflow, 0, clock(), clock() FROM kept
  ON CONFLICT DO NOTHING
)
INSERT INTO held_event (run_id, sequence, event) SELECT run_id, sequence, event FROM kept
ON CONFLICT DO NOTHING
