SELECT m.number AS repeated, m.channel = $channel AND same_json(m.payload, $payload) AS is_same,
       coalesce((SELECT number FROM message WHERE run_id = $run ORDER BY number DESC LIMIT 1), 0) AS last,
       (SELECT status FROM result WHERE run_id = $run) AS ended_as
FROM (SELECT) one LEFT JOIN LATERAL (SELECT * FROM message WHERE run_id = $run AND idempotency_key = $key LIMIT 1) m ON true
