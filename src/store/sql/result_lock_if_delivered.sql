-- As `result_lock_range_if_delivered`, for runs that a search found. They may have been redriven since.
WITH chosen AS MATERIALIZED (
  SELECT wanted.id, d.workflow FROM unnest($ids) AS wanted(id),
       LATERAL (SELECT workflow FROM definition
                WHERE id = (SELECT definition_id FROM result WHERE run_id = wanted.id) AND engine <= session_engine()) d
), undelivered AS MATERIALIZED (
  SELECT workflow, since, until FROM (SELECT DISTINCT workflow FROM chosen) w,
       LATERAL (SELECT min(created_at) AS since, run_id_at(max(created_at), 1048575) AS until
                FROM outbox WHERE workflow = w.workflow COLLATE "C") span
), doomed AS MATERIALIZED (
  SELECT ARRAY(
    SELECT run_id FROM chosen JOIN undelivered USING (workflow), LATERAL (
      SELECT run_id FROM result x
      WHERE run_id = chosen.id AND (status = ANY ($statuses) AND finished_at < coalesce($cutoff, 'infinity')) IS TRUE
        AND (finished_at >= since AND run_id <= until) IS NOT TRUE
        AND (SELECT true FROM event_hold WHERE run_id = x.run_id) IS NULL
        AND NOT is_needed_by_family(run_id)
      FOR UPDATE SKIP LOCKED) locked) AS ids
),
