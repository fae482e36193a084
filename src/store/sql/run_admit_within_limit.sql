, room AS MATERIALIZED (
  SELECT places IS NOT NULL AS is_limited, least($page, places) AS runs FROM free_places($workflow) AS places
), picked AS (
  SELECT run_id
  FROM queues q,
       -- Runs that were open before the limit was set need a place too, whatever they are doing.
       unnest(CASE WHEN (SELECT is_limited FROM room) THEN '{held,ready,suspect,waiting,joining}' ELSE '{held}' END::job_state[])
         AS s(state),
       LATERAL (
         SELECT run_id, priority FROM job
         WHERE queue = q.id AND state = s.state AND branch = 0 AND (state = 'held' OR NOT admitted)
         ORDER BY priority DESC, run_id LIMIT (SELECT runs FROM room) FOR UPDATE SKIP LOCKED) head
  WHERE q.id = ANY (ARRAY(SELECT queue FROM definition WHERE workflow = $workflow))
  ORDER BY priority DESC, run_id LIMIT (SELECT runs FROM room)
), released AS (
  UPDATE job SET admitted = branch = 0 AND (SELECT is_limited FROM room), changed_at = clock(),
    state = CASE WHEN state <> 'held' THEN state WHEN branch = 0 AND open_branches > 0 THEN 'joining' ELSE 'ready' END
  WHERE run_id = ANY (ARRAY(SELECT run_id FROM picked)) AND (branch = 0 OR state = 'held')
)
SELECT FROM picked
