SELECT CASE kind
  WHEN 'signal' THEN (SELECT sent_at FROM signal WHERE run_id = run AND name = what)
  WHEN 'message' THEN (SELECT sent_at FROM message WHERE run_id = run AND channel = what AND taken_by = '' ORDER BY number LIMIT 1)
  WHEN 'children' THEN (
    SELECT ended_at FROM child_set s WHERE run_id = run AND position = stage AND step = what AND NOT may_redrive AND NOT is_unsettled(s))
  ELSE (SELECT clock() WHERE (SELECT true FROM child_set s WHERE run_id = run AND NOT is_detached AND is_unsettled(s) LIMIT 1) IS NULL)
END
FROM $expected e
