-- One of the three parts applies, by whether $status is NULL, finished or open.
SELECT id FROM unnest($definitions) AS d(wanted), LATERAL (
  SELECT id FROM run WHERE definition_id = wanted AND id < $before ORDER BY definition_id DESC, id DESC LIMIT $limit) page
WHERE $status IS NULL
UNION ALL
SELECT run_id FROM unnest($definitions) AS d(wanted), LATERAL (
  SELECT run_id FROM result WHERE definition_id = wanted AND status = $status AND run_id < $before ORDER BY run_id DESC LIMIT $limit) page
WHERE $status NOT IN ('PENDING', 'RUNNING')
UNION ALL
(SELECT run_id FROM job
 WHERE $status IN ('PENDING', 'RUNNING') AND run_id < $before AND branch = 0 AND (definition_id = ANY ($definitions)) IS TRUE
   AND (begun OR state = 'running') = ($status = 'RUNNING')
 ORDER BY run_id DESC LIMIT $limit)
ORDER BY 1 DESC LIMIT $limit
