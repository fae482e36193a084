WITH RECURSIVE family AS (
  SELECT $run AS run_id
  UNION ALL
  SELECT c.run_id FROM family JOIN child_set s USING (run_id) JOIN child c ON c.set_id = s.id WHERE NOT s.is_detached
)
SELECT clock() AS now,
       coalesce(bool_or(state NOT IN ('scheduled', 'waiting', 'joining') AND NOT is_later OR wake_at <= clock()), false)
         OR EXISTS (SELECT FROM child_news) AS is_busy,
       min(wake_at) FILTER (WHERE  coalesce(cardinality(awaits), 0) = 0) AS next_timer
FROM family JOIN job USING (run_id),
     -- The branches of a run that has yet to start are held.
     LATERAL (SELECT state = 'scheduled' AS is_later FROM job c WHERE c.run_id = job.run_id AND branch = 0) start
