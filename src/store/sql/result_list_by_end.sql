-- The last $limit ids from $from and before $until of the runs that ended in a time, newest first. All of that time must
-- be read for it, so this is NULL if more than $most runs ended then. `sequence >= 0` is the predicate of `result_by_end`.
SELECT CASE WHEN (
  SELECT true FROM result WHERE finished_at >= $ended_from AND finished_at < $ended_until AND sequence >= 0
  ORDER BY finished_at OFFSET $most LIMIT 1) IS NULL
THEN ARRAY(
  SELECT run_id FROM (
    SELECT run_id FROM result WHERE finished_at >= $ended_from AND finished_at < $ended_until AND sequence >= 0
    -- This is nearly the order of the ids, which spares the sort most of its work.
    ORDER BY finished_at DESC OFFSET 0) ended
  WHERE run_id >= $from AND run_id < $until ORDER BY run_id DESC LIMIT $limit)
END
