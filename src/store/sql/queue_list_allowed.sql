-- The queues that a host may take from: of those that it asks for, what its revision is allowed; and its gate runs'.
WITH queues AS MATERIALIZED (
  SELECT id FROM unnest($asked_queues) AS asked(id)
  WHERE $revision IS NULL
     OR (SELECT claims IS NULL OR definition_of(asked.id) = ANY (claims) FROM revision WHERE revision.id = $revision)
  UNION ALL
  SELECT $gate_queue WHERE $gate_queue IS NOT NULL
)
