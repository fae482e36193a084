WITH RECURSIVE found AS (
  SELECT id FROM unnest($runs::uuid[]) AS id
  WHERE (SELECT true FROM stage WHERE run_id = id AND status = 'FAILED' AND starts_with(worker_id, $prefix) LIMIT 1)
  UNION
  SELECT r.parent_id FROM found, LATERAL (SELECT parent_id FROM run WHERE id = found.id LIMIT 1) r WHERE r.parent_id IS NOT NULL
)
SELECT id FROM found
