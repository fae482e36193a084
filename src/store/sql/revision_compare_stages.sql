-- A `StageResults`, as JSON.
WITH judged AS (
  SELECT id FROM revision WHERE pool = $pool AND name = $revision
), previous AS (
  SELECT id, (SELECT max(period) FROM stage_tally WHERE revision_id = revision.id) AS latest
  FROM revision WHERE pool = $pool AND name = $previous
), counted AS (
  SELECT t.*, true AS is_judged, '-infinity'::timestamptz AS part
  FROM stage_tally t WHERE revision_id = (SELECT id FROM judged) AND period >= $since
  UNION ALL
  -- The previous revision's last minute is told in detail, because that is where an outage shows.
  SELECT t.*, false, CASE WHEN period > latest - interval '1 minute' THEN period
                          WHEN period > latest - interval '15 minutes' THEN date_trunc('minute', period)
                          ELSE '-infinity' END
  FROM previous JOIN stage_tally t ON t.revision_id = previous.id
), parts AS (
  SELECT workflow, stage, is_judged, part, bool_or(period >= $since) AS is_recent, json_build_object(
    'succeeded', sum(succeeded), 'failed', sum(failed), 'failed_at_first', sum(failed_at_first),
    'longest_seconds', max(longest_seconds), 'failed_run', max(failed_run::text)) AS executions
  FROM counted GROUP BY workflow, stage, is_judged, part
), slow AS (
  SELECT revision_id, execution FROM live_host l JOIN host h USING (id, revision_id), json_array_elements(h.slow_executions) execution
  WHERE revision_id IN (SELECT id FROM judged UNION ALL SELECT id FROM previous)
)
SELECT json_build_object(
  'stages', (SELECT coalesce(json_agg(stage_results), '[]') FROM (
    SELECT workflow, stage,
           coalesce(json_agg(executions) FILTER (WHERE is_judged) -> 0, '{}') AS judged,
           coalesce(json_agg(executions ORDER BY part DESC) FILTER (WHERE NOT is_judged), '[]') AS previous
    FROM parts GROUP BY workflow, stage ORDER BY workflow, stage) stage_results),
  'has_traffic', EXISTS (SELECT FROM parts WHERE is_recent),
  'slow', (SELECT coalesce(json_agg(execution), '[]') FROM slow WHERE revision_id = (SELECT id FROM judged)),
  'previous_slow', (SELECT coalesce(json_agg(execution), '[]') FROM slow WHERE revision_id = (SELECT id FROM previous))
)
