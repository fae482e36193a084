SELECT id, stage_id, attempt, at, entry FROM unnest($kinds) AS wanted(kind), LATERAL (
  SELECT * FROM journal WHERE run_id = $run AND kind = wanted.kind AND id > $after ORDER BY id LIMIT $limit) page
ORDER BY id LIMIT $limit
