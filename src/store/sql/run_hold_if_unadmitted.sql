-- `branch + 0` keeps the planner from finding cursors through the primary key, which would read all of it.
-- Only runs of which nothing is running or waiting are held back, and with all their branches, as when they are created.
WITH picked AS MATERIALIZED (
  SELECT run_id FROM definition d, LATERAL (
    SELECT run_id FROM job c
    WHERE queue = d.queue AND state IN ('ready', 'joining') AND branch + 0 = 0 AND NOT admitted
      AND (SELECT true FROM job WHERE run_id = c.run_id AND branch > 0 AND state <> 'ready' LIMIT 1) IS NULL
    LIMIT $page FOR UPDATE SKIP LOCKED) unadmitted
  WHERE d.workflow = $workflow AND d.engine <= session_engine() AND (SELECT run_limit($workflow)) IS NOT NULL
  LIMIT $page
), held AS (
  UPDATE job SET state = 'held', host_id = NULL, lease_until = NULL
  WHERE run_id = ANY (ARRAY(SELECT run_id FROM picked)) AND state IN ('ready', 'joining')
)
SELECT FROM picked
