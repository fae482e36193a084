, disabled AS (
  -- A host that has set another sink meanwhile keeps it.
  UPDATE workflow w SET sink = NULL FROM sinks seen
  WHERE w.name = $workflow AND seen.name = $workflow AND seen.is_abandoned
    AND w.sink IS NOT DISTINCT FROM seen.sink
  RETURNING true
)
SELECT EXISTS (SELECT FROM disabled), owner FROM sinks WHERE name = $workflow
