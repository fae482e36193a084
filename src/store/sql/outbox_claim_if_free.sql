-- $1 the workflows, $2 the sink, $3 the host, $4 a new token, $5 the lease in seconds.
WITH mine AS MATERIALIZED (
  SELECT name, (SELECT true FROM outbox WHERE workflow = w.name COLLATE "C" LIMIT 1) AS has_new,
         (SELECT min(retry_at) FROM event_hold WHERE workflow = w.name) AS next_retry
  FROM workflow w WHERE name = ANY ($1) AND sink = $2
), due AS MATERIALIZED (
  SELECT name FROM mine WHERE has_new OR next_retry <= clock()
), claimed AS (
  UPDATE outbox_claim SET host_id = $3, token = $4, until = clock() + make_interval(secs => $5)
  WHERE workflow = ANY (ARRAY(
    SELECT workflow FROM outbox_claim
    WHERE workflow = ANY (ARRAY(SELECT name FROM due)) AND (until <= clock() OR host_id = $3) FOR UPDATE SKIP LOCKED))
  RETURNING workflow
)
SELECT $4 AS token, ARRAY(SELECT workflow FROM claimed) AS workflows,
       (SELECT count(*) FROM claimed) < (SELECT count(*) FROM due) AS contended, (SELECT min(next_retry) FROM mine) AS next_retry
