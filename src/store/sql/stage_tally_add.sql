WITH me AS (
  UPDATE host SET slow_executions = $slow::json WHERE id = $host RETURNING revision_id
), forgotten AS (
  DELETE FROM stage_tally WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM stage_tally
    WHERE revision_id = (SELECT revision_id FROM me) AND period < clock() - interval '1 hour' FOR UPDATE SKIP LOCKED))
)
INSERT INTO stage_tally AS t (revision_id, period, workflow, stage, succeeded, failed, failed_at_first, longest_seconds, failed_run)
SELECT revision_id, date_bin('5 seconds', clock(), 'epoch'), workflow, stage, succeeded, failed, failed_at_first, longest_seconds,
       failed_run
FROM me, $ended ended
-- In one order, so that two hosts cannot deadlock.
ORDER BY workflow, stage
ON CONFLICT (revision_id, period, workflow, stage) DO UPDATE
SET succeeded = t.succeeded + excluded.succeeded, failed = t.failed + excluded.failed,
    failed_at_first = t.failed_at_first + excluded.failed_at_first,
    longest_seconds = greatest(t.longest_seconds, excluded.longest_seconds), failed_run = coalesce(excluded.failed_run, t.failed_run)
