-- The bytes in the first $4 entries of run $1 of each kind in $2, after the id $3. A row takes
-- about 100 bytes beside its entry.
SELECT coalesce(sum(100 + bytes), 0)
FROM unnest($2::text[]) AS wanted(kind), LATERAL (
  SELECT octet_length(entry) AS bytes FROM journal
  WHERE run_id = $1 AND kind = wanted.kind AND id > $3 ORDER BY id LIMIT $4) page
