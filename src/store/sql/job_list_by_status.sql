-- Reads the last $limit open runs from $from and before $until. Returns those that have one of $statuses, newest first,
-- and how far it came if there may be more. No index has the status, since each run would pay for it.
SELECT coalesce(array_agg(run_id ORDER BY run_id DESC) FILTER (WHERE is_wanted), '{}') AS ids,
       (array_agg(run_id) FILTER (WHERE place = $limit))[1] AS floor
FROM (
  SELECT run_id, row_number() OVER (ORDER BY run_id DESC ROWS UNBOUNDED PRECEDING) AS place,
         definition_id = ANY ($definitions)
           AND CASE WHEN begun OR state = 'running' THEN 'RUNNING' ELSE 'PENDING' END = ANY ($statuses) AS is_wanted
  FROM job WHERE run_id >= $from AND run_id < $until AND branch = 0 ORDER BY run_id DESC LIMIT $limit) open
