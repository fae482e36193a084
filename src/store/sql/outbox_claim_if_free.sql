-- A claim with no host and a time in the future is a pause: see outbox_pause.sql.
WITH mine AS MATERIALIZED (
  SELECT name, (SELECT true FROM outbox WHERE workflow = w.name COLLATE "C" LIMIT 1) AS has_new,
         (SELECT min(retry_at) FROM event_hold WHERE workflow = w.name) AS next_retry,
         (SELECT until FROM outbox_claim
          WHERE workflow = w.name AND host_id IS NULL AND until > clock()
            AND token = hashtextextended($sink, 0)) AS paused_until
  FROM workflow w WHERE name = ANY ($workflows) AND sink = $sink
), due AS MATERIALIZED (
  SELECT name FROM mine
  WHERE paused_until IS NULL AND (has_new OR $takes_retries AND next_retry <= clock())
), claimed AS (
  UPDATE outbox_claim
  SET host_id = $host, token = $token, until = clock() + make_interval(secs => $lease_seconds)
  WHERE workflow = ANY (ARRAY(
    SELECT workflow FROM outbox_claim
    WHERE workflow = ANY (ARRAY(SELECT name FROM due))
      AND (until <= clock() OR host_id = $host
           OR host_id IS NULL AND token <> hashtextextended($sink, 0))
    FOR UPDATE SKIP LOCKED))
  RETURNING workflow
)
SELECT $token AS token,
       -- A page that fills up serves the first ones, so each must have its chance to be among them.
       ARRAY(SELECT workflow FROM claimed ORDER BY random()) AS workflows,
       (SELECT count(*) FROM claimed) < (SELECT count(*) FROM due) AS is_contended,
       (SELECT min(greatest(next_retry, paused_until)) FROM mine) AS next_retry
