-- The bytes in a page of each kind of a run's entries. A row takes about 100 beside its entry.
SELECT coalesce(sum(100 + bytes), 0)
FROM unnest($kinds::text[]) AS wanted(kind), LATERAL (
  SELECT octet_length(entry) AS bytes FROM journal
  WHERE run_id = $run_id AND kind = wanted.kind AND id > $after ORDER BY id LIMIT $limit) page
