-- It skips locked rows, so that it can never deadlock with a commit. The operator comes back for them.
UPDATE job SET queue = (SELECT queue FROM definition WHERE id = job.definition_id)
WHERE ctid = ANY (ARRAY(
  SELECT ctid FROM job WHERE queue = -$revision::int AND state <> 'running' LIMIT 5000 FOR UPDATE SKIP LOCKED))
