-- $1: pool, $2: revision, $3: the definitions of which it is the pool's last template. The caller holds their locks.
WITH verdict AS (
  SELECT NOT EXISTS (SELECT FROM unnest($3::int[]) d(id) WHERE (SELECT true FROM job WHERE queue = d.id ORDER BY state LIMIT 1)) AS idle
), forgotten AS (
  DELETE FROM revision WHERE pool = $1 AND name = $2 AND (SELECT idle FROM verdict)
), retired AS (
  UPDATE definition d SET retired = true
  WHERE id = ANY ($3) AND (SELECT idle FROM verdict)
    AND NOT EXISTS (SELECT FROM revision WHERE pool <> $1 AND d.id = ANY (serves))
    AND NOT EXISTS (SELECT FROM live_host WHERE revision_id IS NULL AND d.id = ANY (serves))
)
SELECT idle FROM verdict
