WITH ended AS (
  UPDATE host SET stopped = true WHERE id = $1
), flushes AS (
  UPDATE outbox_claim SET host_id = NULL, token = NULL, until = '-infinity' WHERE host_id = $1
)
UPDATE job SET lease_until = clock()
WHERE queue = ANY (ARRAY(SELECT id FROM definition UNION ALL SELECT -id FROM revision)) AND state = 'running' AND host_id = $1
RETURNING run_id, branch
