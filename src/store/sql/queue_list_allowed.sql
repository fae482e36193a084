-- The queues that a host may take from: of the definitions $1, those that its revision $2 is allowed; and its gate run's.
WITH queues AS MATERIALIZED (
  SELECT id FROM unnest($1::int[]) AS asked(id)
  WHERE $2::int IS NULL OR (SELECT claims IS NULL OR asked.id = ANY (claims) FROM revision WHERE revision.id = $2)
  UNION ALL
  SELECT -$2 WHERE $2 IS NOT NULL
)
