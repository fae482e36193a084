-- A run's id sorts by when it was created, which was before it finished, so only old runs are looked at.
SELECT EXISTS (
  SELECT FROM workflow w
  JOIN definition d ON d.workflow = w.name
  CROSS JOIN unnest($statuses::text[]) AS s(status)
  CROSS JOIN LATERAL (
    SELECT FROM result r
    WHERE r.definition_id = d.id AND r.status = s.status COLLATE "C"
      AND r.run_id < (SELECT run_id_at(greatest(clock() - make_interval(secs => $age_seconds), 'epoch'), 0))
      AND r.finished_at < clock() - make_interval(secs => $age_seconds)
      AND NOT EXISTS (SELECT FROM event_hold WHERE run_id = r.run_id)
      AND NOT is_needed_by_family(r.run_id)
    ORDER BY r.run_id LIMIT 1
  ) due
  WHERE w.owner = $pool
)
