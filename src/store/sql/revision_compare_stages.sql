-- A `StageResults`, as JSON.
WITH RECURSIVE judged AS (
  SELECT id FROM revision WHERE pool = $pool AND name = $revision
), previous AS (
  SELECT id FROM revision WHERE pool = $pool AND name = $previous
), counted AS (
  -- Each part is named after its field of `StageComparison`.
  SELECT 'judged' AS part, * FROM stage_tally WHERE revision_id = (SELECT id FROM judged) AND period >= $since
  UNION ALL
  SELECT 'judged_alongside', * FROM stage_tally WHERE revision_id = (SELECT id FROM judged) AND period >= $alongside_since
  UNION ALL
  SELECT CASE WHEN period >= $alongside_since THEN 'previous_alongside' ELSE 'previous' END, *
  FROM stage_tally WHERE revision_id = (SELECT id FROM previous)
), parts AS (
  SELECT workflow, stage, part, bool_or(period >= $since) AS is_recent, jsonb_build_object(
    'succeeded', sum(succeeded), 'failed', sum(failed), 'failed_at_first', sum(failed_at_first),
    'longest_seconds', max(longest_seconds), 'failed_run', max(failed_run::text)) AS executions
  FROM counted GROUP BY workflow, stage, part
), slow AS (
  SELECT revision_id, execution FROM live_host l JOIN host h USING (id, revision_id), json_array_elements(h.slow_executions) execution
  WHERE revision_id IN (SELECT id FROM judged UNION ALL SELECT id FROM previous)
), ancestor AS (
  SELECT r.workflow AS callee, NULL::text AS caller, r.parent_id
  FROM (SELECT executions ->> 'failed_run' AS id FROM parts WHERE part = 'judged'
        UNION
        SELECT execution ->> 'run' FROM slow WHERE revision_id = (SELECT id FROM judged)) example,
       LATERAL (SELECT workflow, parent_id FROM run WHERE id = example.id::uuid LIMIT 1) r
  UNION
  SELECT callee, r.workflow, r.parent_id
  FROM ancestor a, LATERAL (SELECT workflow, parent_id FROM run WHERE id = a.parent_id LIMIT 1) r
)
SELECT json_build_object(
  'stages', (SELECT coalesce(json_agg(comparison), '[]') FROM (
    SELECT jsonb_build_object('workflow', workflow, 'stage', stage) || jsonb_object_agg(part, executions) AS comparison
    FROM parts GROUP BY workflow, stage ORDER BY workflow, stage) stages),
  'callers', (SELECT coalesce(json_object_agg(callee, callers), '{}') FROM (
    SELECT callee, array_agg(DISTINCT caller) AS callers FROM ancestor WHERE caller IS NOT NULL GROUP BY callee) called),
  'has_traffic', EXISTS (SELECT FROM parts WHERE is_recent),
  'slow', (SELECT coalesce(json_agg(execution), '[]') FROM slow WHERE revision_id = (SELECT id FROM judged)),
  'previous_slow', (SELECT coalesce(json_agg(execution), '[]') FROM slow WHERE revision_id = (SELECT id FROM previous))
)
