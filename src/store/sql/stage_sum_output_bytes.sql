-- The size of a blob that 0.1 put in another store is not known.
SELECT coalesce(sum(CASE WHEN left(output, 1) = '@'
  THEN (SELECT coalesce(size, octet_length(data), $unknown_size) FROM blob WHERE key = substr(output, 2))
  ELSE octet_length(output) END), 0)::bigint
FROM stage WHERE run_id = $run AND position >= $first AND position < $end
