-- $1 the host, $2 its stats, $3 whether it is stopping; $4 to $6 its tallies; $7 the limit of each version that it serves.
WITH me AS (
  UPDATE host SET seen_at = clock(), stats = $2::json, stopped = $3 WHERE id = $1 RETURNING revision_id, serves
), tallied AS (
  INSERT INTO tally AS t (minute, definition_id, revision_id, completed, failed, backlog)
  SELECT date_trunc('minute', clock()), id, coalesce(me.revision_id, 0), completed, failed,
         -- Counting a backlog costs as much as it is long, so it is sampled once in each minute's row.
         CASE WHEN EXISTS (SELECT FROM tally WHERE minute = date_trunc('minute', clock()) AND definition_id = id
                                               AND revision_id = coalesce(me.revision_id, 0)) THEN 0
              ELSE (SELECT count(*) FROM job WHERE queue = id AND state = 'ready') END
  FROM me, LATERAL (
    SELECT * FROM unnest($4::int[], $5::int[], $6::int[])
    UNION ALL
    -- A backlog matters most when no run ends.
    SELECT id, 0, 0 FROM unnest(me.serves) AS id
    WHERE id <> ALL ($4) AND (SELECT true FROM job WHERE queue = id AND state = 'ready' LIMIT 1)) AS new(id, completed, failed)
  ORDER BY id
  ON CONFLICT (minute, definition_id, revision_id) DO UPDATE
  SET completed = t.completed + excluded.completed, failed = t.failed + excluded.failed
), related AS (
  SELECT d.id, w.owner FROM me, definition d JOIN workflow w ON w.name = d.workflow
  WHERE d.workflow IN (SELECT workflow FROM definition WHERE id = ANY (me.serves))
), limited AS (
  UPDATE definition d SET max_concurrent_runs = served.runs
  FROM me, unnest(me.serves, $7::int[]) AS served(id, runs) JOIN related USING (id)
  WHERE d.id = served.id AND d.max_concurrent_runs IS DISTINCT FROM served.runs
    AND related.owner = (SELECT pool FROM revision WHERE id = me.revision_id AND is_current)
)
SELECT
  ARRAY(SELECT DISTINCT served FROM live_host h LEFT JOIN revision r ON r.id = h.revision_id, unnest(h.serves) AS served
        WHERE h.id <> $1 AND (r.claims IS NULL OR served = ANY (r.claims))) AS shared,
  ARRAY(SELECT id FROM related) AS related,
  ARRAY(SELECT id FROM related WHERE owner IS NOT NULL) AS owned,
  ARRAY(SELECT id FROM related
        WHERE owner IS NOT DISTINCT FROM (SELECT pool FROM revision WHERE id = me.revision_id AND is_current)
          AND (owner IS NOT NULL OR me.revision_id IS NULL)) AS purgeable
FROM me
