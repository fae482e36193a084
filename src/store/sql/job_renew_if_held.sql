-- $1 the lease in seconds; $2 to $4 the claims. It skips locked rows, so that it can never deadlock with a commit.
WITH claim AS (
  SELECT * FROM unnest($2::uuid[], $3::int[], $4::bigint[]) AS c(run_id, branch, token)
), renewed AS (
  UPDATE job SET lease_until = clock() + make_interval(secs => $1)
  WHERE ctid = ANY (ARRAY(
    SELECT tid FROM claim c, LATERAL (
      SELECT ctid AS tid FROM job WHERE run_id = c.run_id AND branch = c.branch AND token = c.token FOR UPDATE SKIP LOCKED) held))
  RETURNING token
)
SELECT token, token IN (SELECT token FROM renewed) FROM claim c
WHERE (SELECT token FROM job WHERE run_id = c.run_id AND branch = c.branch) = c.token
