-- The sizes come first, so that no output past the page's bytes is read.
SELECT run_id, definition_id, state, error, bytes,
       ARRAY(SELECT output FROM stage WHERE state = 'COMPLETED' AND run_id = page.run_id AND position >= output_position
             ORDER BY position) AS outputs
FROM (
  SELECT c.run_id, c.ordinal, coalesce(x.definition_id, (SELECT definition_id FROM run WHERE id = c.run_id)) AS definition_id,
         coalesce(x.status, 'OPEN') AS state, x.error, x.output_position, size.bytes,
         sum(size.bytes) OVER (ORDER BY c.ordinal) - size.bytes AS bytes_before
  FROM (SELECT run_id, ordinal FROM child WHERE set_id = $set AND ordinal >= $first ORDER BY ordinal LIMIT $page) c
  LEFT JOIN LATERAL (
    SELECT *, (SELECT output_position FROM definition WHERE id = definition_id) FROM result WHERE run_id = c.run_id LIMIT 1) x ON true,
  LATERAL (
    SELECT coalesce(sum(octet_length(output) + CASE WHEN octet_length(output) < 100 AND output LIKE '@%'
                                                    THEN coalesce((SELECT size FROM blob WHERE key = substr(output, 2)), 0) ELSE 0 END), 0)
           + coalesce(octet_length(x.error), 0) AS bytes
    FROM stage WHERE x.status = 'COMPLETED' AND run_id = c.run_id AND position >= x.output_position) size
) page
WHERE bytes_before <= $page_bytes
ORDER BY ordinal
