-- A `SummaryRow` for each of $ids that exists.
WITH summary AS NOT MATERIALIZED (
  SELECT r.id AS run_id, r.workflow, d.version, r.priority, r.idempotency_key, r.created_at, x.finished_at, x.error,
         coalesce(r.labels, '{}') AS labels, r.parent_id AS parent_run_id,
         coalesce(x.status, CASE WHEN c.begun OR c.state = 'running' THEN 'RUNNING' ELSE 'PENDING' END) AS status,
         coalesce(x.cost, c.cost) / 1e9::float8 AS total_cost, coalesce(x.tokens, c.tokens) AS total_tokens,
         floor(extract(epoch FROM x.finished_at - r.created_at) * 1000)::bigint AS duration,
         c.ending,
         -- The first engine has no clean-ups, and its runs are spared the look.
         CASE WHEN d.engine > 1 THEN ARRAY(SELECT position FROM cleanup WHERE run_id = r.id AND status = 'FAILED')
              ELSE '{}' END AS failed_cleanups,
         wanted.place, r.definition_id, d.output_position
  -- Each `LIMIT 1` leaves the planner one way to join: by the primary key, a row at a time.
  FROM unnest($ids) WITH ORDINALITY AS wanted(id, place)
  CROSS JOIN LATERAL (SELECT * FROM run WHERE id = wanted.id LIMIT 1) r
  CROSS JOIN LATERAL (SELECT * FROM definition WHERE id = r.definition_id LIMIT 1) d
  LEFT JOIN LATERAL (SELECT * FROM result WHERE run_id = r.id LIMIT 1) x ON true
  LEFT JOIN LATERAL (SELECT * FROM job WHERE run_id = r.id AND branch = 0 LIMIT 1) c ON true
)
