SELECT t.set_id, c.run_id, c.ordinal, c.state, (SELECT true FROM job WHERE run_id = c.run_id AND branch = 0) IS NOT NULL AS is_open
FROM $tasks t, LATERAL (
  SELECT run_id, ordinal, state FROM child WHERE set_id = t.set_id AND ordinal >= first AND state IN (one_state, other_state)
  ORDER BY ordinal LIMIT size) c
