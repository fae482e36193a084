-- $1 the definitions, $2 a status or NULL, $3 the id to start below, $4 the page size. One of the three parts applies.
SELECT id FROM unnest($1::int[]) AS d(wanted), LATERAL (
  SELECT id FROM run WHERE definition_id = wanted AND id < $3 ORDER BY definition_id DESC, id DESC LIMIT $4) page
WHERE $2::text IS NULL
UNION ALL
SELECT run_id FROM unnest($1) AS d(wanted), LATERAL (
  SELECT run_id FROM result WHERE definition_id = wanted AND status = $2 AND run_id < $3 ORDER BY run_id DESC LIMIT $4) page
WHERE $2 NOT IN ('PENDING', 'RUNNING')
UNION ALL
(SELECT run_id FROM job
 WHERE $2 IN ('PENDING', 'RUNNING') AND run_id < $3 AND branch = 0 AND (definition_id = ANY ($1)) IS TRUE
   AND (begun OR state = 'running') = ($2 = 'RUNNING')
 ORDER BY run_id DESC LIMIT $4)
ORDER BY 1 DESC LIMIT $4
