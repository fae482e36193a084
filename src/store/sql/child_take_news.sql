-- News only says which child to look at. What counts is its present state, so no order or repeat can miscount it.
WITH taken AS (
  DELETE FROM child_news WHERE id = ANY ($ids) RETURNING *
), seen AS MATERIALIZED (
  SELECT c.run_id, c.set_id, c.ordinal, c.state AS was, x.finished_at,
         coalesce(x.status, CASE WHEN (SELECT true FROM job WHERE run_id = c.run_id AND branch = 0) IS NULL
                                 THEN CASE WHEN c.state IN ('WAITING', 'OPEN') THEN 'CANCELLED' ELSE c.state END
                                 WHEN c.state = 'WAITING' THEN c.state ELSE 'OPEN' END) AS state,
         coalesce(x.cost - c.cost, 0) AS cost, coalesce(x.tokens - c.tokens, 0) AS tokens
  FROM (SELECT DISTINCT child_id FROM taken) t
  CROSS JOIN LATERAL (SELECT * FROM child WHERE run_id = t.child_id LIMIT 1) c
  LEFT JOIN LATERAL (SELECT * FROM result WHERE run_id = c.run_id LIMIT 1) x ON true
), counted AS (
  UPDATE child SET state = seen.state, cost = child.cost + seen.cost, tokens = child.tokens + seen.tokens
  FROM seen WHERE child.run_id = ANY (ARRAY[seen.run_id])
)
SELECT set_id, coalesce(array_agg(command ORDER BY id) FILTER (WHERE command IS NOT NULL), '{}') AS commands,
       coalesce(json_agg(moved ORDER BY id) FILTER (WHERE moved IS NOT NULL), '[]') AS moved
FROM (
  SELECT set_id, id, command, NULL::json AS moved FROM taken WHERE command IS NOT NULL
  UNION ALL
  -- A failure comes before a cancellation, so that it is the one that the parent is told of.
  SELECT set_id, (state <> 'FAILED')::int, NULL, json_build_object(
    'from', was, 'to', state, 'count', count(*), 'first_ordinal', min(ordinal), 'last_ended_at', max(finished_at),
    'cost', least(sum(cost), 9e18)::bigint, 'tokens', least(sum(tokens), 9e18)::bigint)
  FROM seen GROUP BY set_id, was, state
) news
GROUP BY set_id
