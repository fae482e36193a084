-- $1 the definitions, $2 the revision, $3 the host, $4 the losses that make a suspect; $5 and $6 ranges of tokens.
UPDATE job SET state = CASE WHEN losses >= $4 THEN 'suspect' ELSE 'ready' END::job_state,
  token = NULL, host_id = NULL, lease_until = NULL, cap_at = NULL, started_at = NULL, interrupted = true
WHERE queue = ANY ($1::int[] || -$2::int) AND state = 'running' AND host_id = $3
  AND EXISTS (SELECT FROM unnest($5::bigint[], $6::bigint[]) AS doubtful(first, past) WHERE token >= first AND token < past)
RETURNING true
