-- Keeps every host away, of any release, for as long as the sink asked. The token names the sink,
-- so that one that replaces it need not wait.
UPDATE outbox_claim
SET token = hashtextextended($sink, 0), until = clock() + make_interval(secs => $seconds)
WHERE workflow = ANY ($workflows)
