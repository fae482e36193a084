-- It skips locked rows, so that it can never deadlock with a commit.
WITH claim AS $claims,
renewed AS (
  UPDATE job SET lease_until = clock() + make_interval(secs => $lease_seconds)
  WHERE ctid = ANY (ARRAY(
    SELECT tid FROM claim c, LATERAL (
      SELECT ctid AS tid FROM job WHERE run_id = c.run_id AND branch = c.branch AND token = c.token FOR UPDATE SKIP LOCKED) held))
  RETURNING token
)
SELECT token, token IN (SELECT token FROM renewed) AS is_renewed FROM claim c
WHERE (SELECT token FROM job WHERE run_id = c.run_id AND branch = c.branch) = c.token
