WITH me AS (
  UPDATE host SET seen_at = clock(), stats = $stats::json, stopped = $is_stopping WHERE id = $host
  RETURNING revision_id, serves, draining_since,
    EXISTS (SELECT FROM revision r WHERE r.id = revision_id AND NOT (r.serves @> host.serves AND r.serves <@ host.serves)) AS is_stray
), related AS (
  SELECT d.id, d.queue, d.id = ANY (me.serves) AS is_served, w.owner
  FROM me, definition d JOIN workflow w ON w.name = d.workflow
  WHERE d.workflow IN (SELECT workflow FROM definition WHERE id = ANY (me.serves)) AND d.engine <= session_engine()
), entries AS (
  -- Any host's, so that those of one that was killed are counted too.
  DELETE FROM tally_entry WHERE ctid = ANY (ARRAY(SELECT ctid FROM tally_entry FOR UPDATE SKIP LOCKED))
  RETURNING minute, definition_id, revision_id, completed, failed
), tallied AS (
  INSERT INTO tally AS t (minute, definition_id, revision_id, completed, failed, backlog)
  SELECT minute, definition_id, revision_id, sum(completed), sum(failed),
         -- Counting a backlog costs as much as it is long, so it is sampled once in each minute's row.
         CASE WHEN minute < date_trunc('minute', clock()) OR EXISTS (
                SELECT FROM tally WHERE (minute, definition_id, revision_id) = (new.minute, new.definition_id, new.revision_id)) THEN 0
              ELSE (SELECT count(*) FROM job WHERE queue = (SELECT queue FROM definition WHERE id = new.definition_id) AND state = 'ready') END
  FROM (
    SELECT * FROM entries
    UNION ALL
    -- A backlog matters most when no run ends.
    SELECT date_trunc('minute', clock()), r.id, coalesce(me.revision_id, 0), 0, 0 FROM me, related r
    WHERE r.is_served AND (SELECT true FROM job WHERE queue = r.queue AND state = 'ready' LIMIT 1)) new
  GROUP BY minute, definition_id, revision_id
  -- In one order, so that two hosts cannot deadlock.
  ORDER BY minute, definition_id, revision_id
  ON CONFLICT (minute, definition_id, revision_id) DO UPDATE
    SET completed = t.completed + excluded.completed, failed = t.failed + excluded.failed
), limited AS (
  -- An owned workflow's limit and labels are its current revision's to set.
  UPDATE definition d SET max_concurrent_runs = served.runs, label_pointers = nullif(served.pointers, '{}')
  FROM me, unnest(me.serves, $limits, $label_pointers::jsonb[]) AS served(id, runs, pointers) JOIN related USING (id)
  WHERE d.id = served.id AND NOT me.is_stray
    AND (d.max_concurrent_runs, d.label_pointers) IS DISTINCT FROM (served.runs, nullif(served.pointers, '{}'))
    AND related.owner = (SELECT pool FROM revision WHERE id = me.revision_id AND is_current)
)
SELECT
  ARRAY(SELECT DISTINCT served FROM live_host h LEFT JOIN revision r ON r.id = h.revision_id, unnest(h.serves) AS served
        WHERE h.id <> $host AND (r.claims IS NULL OR served = ANY (r.claims))
          AND (h.serves @> r.serves AND h.serves <@ r.serves) IS NOT FALSE
          AND (SELECT draining_since IS NULL FROM host WHERE id = h.id)) AS shared,
  draining_since IS NOT NULL AS is_draining,
  is_stray,
  ARRAY(SELECT queue FROM related WHERE is_served) AS own_queues,
  ARRAY(SELECT queue FROM related) AS related_queues,
  ARRAY(SELECT queue FROM related WHERE owner IS NOT NULL) AS owned_queues,
  ARRAY(SELECT id FROM related
        WHERE owner IS NOT DISTINCT FROM (SELECT pool FROM revision WHERE id = me.revision_id AND is_current)
          AND (owner IS NOT NULL OR me.revision_id IS NULL)) AS purgeable
FROM me
