SELECT id AS set_id, total, may_redrive, NOT is_unsettled(s) AS have_ended,
       -- That child may have been redriven since.
       CASE WHEN ended_at IS NOT NULL AND completed < total THEN coalesce(
         (SELECT ordinal FROM child WHERE set_id = s.id AND ordinal = s.first_failure AND state <> 'COMPLETED'),
         (SELECT ordinal FROM child WHERE set_id = s.id AND state <> 'COMPLETED' ORDER BY state = 'CANCELLED', ordinal LIMIT 1))
       END AS first_failure
FROM child_set s WHERE run_id = $run AND position = $position AND step = $step
