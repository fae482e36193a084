SELECT * FROM (
  SELECT id, stage_id, attempt, at, entry FROM unnest(ARRAY['log', 'progress']) AS wanted(kind), LATERAL (
    SELECT * FROM journal WHERE run_id = $run AND kind = wanted.kind ORDER BY id DESC LIMIT $limit) page
  ORDER BY id DESC LIMIT $limit) last
ORDER BY id
