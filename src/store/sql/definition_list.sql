-- `branch + 0` keeps the planner from finding cursors through the primary key, which would read all of it.
SELECT d.workflow, d.version, d.created_at, d.retired, d.max_concurrent_runs,
       CASE WHEN w.closed THEN 0 ELSE
         CASE WHEN d.id = w.route THEN 100 - w.ramp_percent ELSE 0 END + CASE WHEN d.id = w.ramp_route THEN w.ramp_percent ELSE 0 END
       END AS routed_percent,
       (SELECT count(*) FROM job WHERE queue = d.queue AND branch + 0 = 0) AS open_runs,
       (SELECT count(*) FROM job WHERE queue = d.queue AND state = 'ready') AS backlog,
       ARRAY(SELECT worker_id FROM live_host WHERE d.id = ANY (serves) ORDER BY 1) AS served_by,
       ARRAY(SELECT pool || '/' || name FROM revision WHERE d.id = ANY (serves) ORDER BY id) AS revisions
FROM definition d JOIN workflow w ON w.name = d.workflow
WHERE d.id = ANY ($definitions)
ORDER BY d.workflow, d.id DESC
