-- `branch + 0` keeps the planner from finding cursors through the primary key, which would read all of it.
, limits AS MATERIALIZED (
  SELECT workflow, runs
  -- Narrowed first, so that workflows which never had a limit cost nothing.
  FROM (SELECT DISTINCT workflow FROM definition WHERE workflow = ANY ($workflows) AND max_concurrent_runs IS NOT NULL) w,
       run_limit(workflow) AS runs
  WHERE runs IS NOT NULL
), limited AS MATERIALIZED (
  SELECT workflow, queue FROM definition WHERE workflow = ANY (ARRAY(SELECT workflow FROM limits))
)
SELECT
  ARRAY(SELECT id FROM queues) AS queues,
  (SELECT max(priority) FROM queues q, LATERAL (
     SELECT priority FROM job
     WHERE queue = q.id AND state = 'ready' AND (host_id IS DISTINCT FROM $host OR lease_until <= clock())
     ORDER BY priority DESC LIMIT 1) top) AS top_priority,
  EXISTS (SELECT FROM queues q, LATERAL (SELECT FROM job WHERE queue = q.id AND state = 'suspect' LIMIT 1) first) AS has_suspects,
  (SELECT min(wake_at) FROM queues q, LATERAL (
     SELECT wake_at FROM job WHERE queue = q.id AND wake_at IS NOT NULL ORDER BY wake_at LIMIT 1) first) AS next_timer,
  (SELECT coalesce(json_agg(limits), '[]') FROM limits) AS limits,
  ARRAY(SELECT queue FROM limited) AS limited_queues,
  ARRAY(SELECT DISTINCT (SELECT workflow FROM definition WHERE id = definition_id) FROM queues q, LATERAL (
     SELECT definition_id FROM job WHERE queue = q.id AND state = 'held' AND branch = 0 LIMIT 1) first) AS holding,
  ARRAY(SELECT DISTINCT workflow FROM limited l, LATERAL (
     SELECT FROM job WHERE queue = l.queue AND state IN ('ready', 'suspect', 'joining') AND branch + 0 = 0 AND NOT admitted
     LIMIT 1) first
     WHERE l.queue = ANY (ARRAY(SELECT id FROM queues))) AS with_unadmitted,
  EXISTS (SELECT FROM workflow w WHERE name = ANY ($workflows) AND sink = $sink AND (
     (SELECT true FROM outbox WHERE workflow = w.name COLLATE "C" LIMIT 1)
     OR (SELECT true FROM event_hold WHERE workflow = w.name AND retry_at <= clock() LIMIT 1))) AS has_events,
  (SELECT id FROM child_news ORDER BY id LIMIT 1) IS NOT NULL AS has_child_news,
  {now}
