-- `branch + 0` keeps the planner from finding cursors through the primary key, which would read all of it.
SELECT w.name AS workflow, w.owner, w.closed, w.pinned, w.ramp_percent, w.sink IS NOT NULL AS has_sink,
       (SELECT version FROM definition WHERE id = w.route) AS route,
       (SELECT version FROM definition WHERE id = w.ramp_route) AS ramp_route,
       cardinality(ids)::bigint AS versions,
       (SELECT count(*) FROM job WHERE queue = ANY (queues) AND branch + 0 = 0) AS open_runs,
       (SELECT count(*) FROM live_host WHERE serves && ids) AS hosts
FROM workflow w, LATERAL (SELECT array_agg(id) AS ids, array_agg(queue) AS queues FROM definition WHERE workflow = w.name) d
ORDER BY w.name
