-- No row, or NULL, while one of the children is open.
SELECT (SELECT coalesce(max(x.finished_at), s.ended_at)
        FROM child c LEFT JOIN LATERAL (SELECT finished_at FROM result WHERE run_id = c.run_id LIMIT 1) x ON true
        WHERE set_id = s.id AND state IN ('WAITING', 'OPEN')
        HAVING count(*) = count(x.finished_at))
FROM child_set s WHERE run_id = $run AND position = $position AND step = $step AND NOT may_redrive
