-- A run that was open at any time between the outbox's oldest row and its newest may have events there.
-- A redrive deletes the result too, so whichever gets that row decides the run's fate.
WITH doomed AS MATERIALIZED (
  SELECT ARRAY(
    SELECT run_id FROM result x
    WHERE definition_id = $definition AND status = $status AND run_id > $after AND run_id < (SELECT run_id_at($cutoff, 1048575)) AND finished_at < $cutoff
      AND (finished_at >= $undelivered_from AND run_id <= $undelivered_until) IS NOT TRUE
      AND (SELECT true FROM event_hold WHERE run_id = x.run_id) IS NULL
      AND NOT is_needed_by_family(run_id)
    ORDER BY run_id LIMIT $page FOR UPDATE SKIP LOCKED) AS ids
),
