-- A run's `RunSizes`. A stage's state takes about 300 bytes beside its error, and so do the counts of a step's children.
SELECT octet_length(r.input) + 300 * d.output_position + coalesce(s.errors, 0)
         + (SELECT coalesce(sum(octet_length(error)), 0) FROM cleanup WHERE run_id = r.id)
         + 300 * (SELECT count(*) FROM child_set WHERE run_id = r.id) AS without_output,
       coalesce(s.output, 0) AS output,
       coalesce(s.largest_output, 0)::bigint AS largest_output
FROM run r
CROSS JOIN LATERAL (SELECT output_position FROM definition WHERE id = r.definition_id LIMIT 1) d
CROSS JOIN LATERAL (
  SELECT sum(octet_length(error)) AS errors,
         sum(bytes) FILTER (WHERE position >= d.output_position) AS output,
         max(bytes) AS largest_output
  FROM stage, LATERAL (
    -- A blob's key is short, so a longer output is not fetched to look at its start.
    SELECT CASE WHEN octet_length(output) > 100 THEN octet_length(output)
                WHEN output LIKE '@%'
                THEN (SELECT coalesce(size, octet_length(data), $largest_payload)
                      FROM blob WHERE key = substr(output, 2))
                ELSE octet_length(output) END AS bytes) sized
  WHERE run_id = r.id) s
WHERE r.id = $run_id
