-- The revision is the pool's last template of $versions. The caller holds their locks.
WITH verdict AS (
  SELECT NOT EXISTS (
    SELECT FROM definition d
    WHERE id = ANY ($versions) AND (SELECT true FROM job WHERE queue = d.queue ORDER BY state LIMIT 1)
  ) AS idle
), forgotten AS (
  DELETE FROM revision WHERE pool = $pool AND name = $revision AND (SELECT idle FROM verdict)
), retired AS (
  UPDATE definition d SET retired = true
  WHERE id = ANY ($versions) AND (SELECT idle FROM verdict)
    AND NOT EXISTS (SELECT FROM revision WHERE pool <> $pool AND d.id = ANY (serves))
    AND NOT EXISTS (SELECT FROM live_host WHERE revision_id IS NULL AND d.id = ANY (serves))
)
SELECT idle FROM verdict
