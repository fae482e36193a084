WITH renewed AS (
  UPDATE outbox_claim SET until = clock() + make_interval(secs => $lease_seconds)
  WHERE workflow = ANY ($workflows) AND token = $token
  RETURNING true
)
SELECT count(*) = cardinality($workflows) FROM renewed
