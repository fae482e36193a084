-- A `Surroundings`, as JSON.
SELECT json_build_object(
  'now', clock(),
  'is_served', EXISTS (SELECT FROM live_host WHERE $definition = ANY (serves)),
  'limit', CASE WHEN (SELECT NOT admitted AND queue > 0 FROM job WHERE run_id = $run AND branch = 0) AND free_places($workflow) = 0 THEN (
    SELECT json_build_object('runs', run_limit($workflow), 'holder', run_id, 'holder_version', d.version, 'holder_is_served', is_served)
    FROM definition d,
         LATERAL ((SELECT run_id FROM job WHERE admitted AND definition_id = d.id LIMIT 1)
                  UNION ALL (SELECT run_id FROM job WHERE queue = d.queue AND state = 'running' LIMIT 1)) holder,
         LATERAL (SELECT EXISTS (SELECT FROM live_host WHERE d.id = ANY (serves)) AS is_served) served
    WHERE d.workflow = $workflow ORDER BY is_served LIMIT 1) END
)
