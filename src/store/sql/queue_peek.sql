-- $3 the host, $4 its workflows, $5 its sink.
SELECT
  ARRAY(SELECT id FROM queues) AS queues,
  (SELECT max(priority) FROM queues q, LATERAL (
     SELECT priority FROM job
     WHERE queue = q.id AND state = 'ready' AND (host_id IS DISTINCT FROM $3 OR lease_until <= clock())
     ORDER BY priority DESC LIMIT 1) top) AS top_priority,
  EXISTS (SELECT FROM queues q, LATERAL (SELECT FROM job WHERE queue = q.id AND state = 'suspect' LIMIT 1) first) AS has_suspects,
  (SELECT min(wake_at) FROM queues q, LATERAL (
     SELECT wake_at FROM job WHERE queue = q.id AND wake_at IS NOT NULL ORDER BY wake_at LIMIT 1) first) AS next_timer,
  ARRAY(SELECT DISTINCT (SELECT workflow FROM definition WHERE id = definition_id) FROM queues q, LATERAL (
     SELECT definition_id FROM job WHERE queue = q.id AND state = 'held' AND branch = 0 LIMIT 1) first) AS holding,
  EXISTS (SELECT FROM workflow w WHERE name = ANY ($4) AND sink = $5 AND (
     (SELECT true FROM outbox WHERE workflow = w.name COLLATE "C" LIMIT 1)
     OR (SELECT true FROM event_hold WHERE workflow = w.name AND retry_at <= clock() LIMIT 1))) AS has_events
