UPDATE job SET state = CASE WHEN losses >= $suspect_losses THEN 'suspect' ELSE 'ready' END::job_state,
  token = NULL, host_id = NULL, lease_until = NULL, cap_at = NULL, started_at = NULL, interrupted = true
WHERE queue = ANY ($queues || $gate_queue) AND state = 'running' AND host_id = $host
  AND EXISTS (SELECT FROM $tokens asked WHERE token >= first AND token < past)
