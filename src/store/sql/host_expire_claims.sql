WITH ended AS (
  UPDATE host SET stopped = true WHERE id = $host
), flushes AS (
  UPDATE outbox_claim SET host_id = NULL, token = NULL, until = '-infinity' WHERE host_id = $host
)
UPDATE job SET lease_until = clock()
WHERE queue = ANY (ARRAY(SELECT queue FROM definition WHERE engine <= session_engine() UNION ALL SELECT -id FROM revision))
  AND state = 'running' AND host_id = $host
RETURNING run_id, branch
