WITH fresh AS (DELETE FROM outbox WHERE workflow = $workflow COLLATE "C" RETURNING size),
holds AS (DELETE FROM event_hold WHERE workflow = $workflow RETURNING run_id),
held AS (DELETE FROM held_event WHERE run_id = ANY (ARRAY(SELECT run_id FROM holds)) RETURNING true)
SELECT (SELECT coalesce(sum(size), 0) FROM fresh) + (SELECT count(*) FROM held)
