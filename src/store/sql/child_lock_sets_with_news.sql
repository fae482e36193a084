WITH news AS MATERIALIZED (
  (SELECT id, set_id FROM child_news WHERE $parents IS NULL ORDER BY id LIMIT $page)
  UNION ALL
  (SELECT n.id, n.set_id FROM unnest($parents) AS parent, LATERAL (SELECT id FROM child_set WHERE run_id = parent OFFSET 0) s,
          LATERAL (SELECT * FROM child_news WHERE set_id = s.id ORDER BY id) n
   LIMIT $page)
), by_set AS MATERIALIZED (
  SELECT set_id, array_agg(id) AS news_ids FROM news GROUP BY set_id ORDER BY set_id
), of_purged_sets AS (
  DELETE FROM child_news
  WHERE id = ANY (ARRAY(SELECT unnest(news_ids) FROM by_set WHERE (SELECT true FROM child_set WHERE id = set_id) IS NULL))
)
SELECT id, run_id, position, stage_id, step, workflow, total, waiting, open, completed, failed, cancelled, is_detached,
       position IS NULL AS is_superseded, max_concurrent, stops_at_failure, is_recursive, mode, next_ordinal, wants_redrive,
       first_failure, ended_at, news_ids
FROM by_set, LATERAL (SELECT * FROM child_set WHERE id = set_id FOR UPDATE SKIP LOCKED) s
