SELECT number, channel, sent_at, idempotency_key, nullif(nullif(taken_by, ''), '/') AS taken_by, taken_by = '/' AS is_dropped,
       CASE WHEN octet_length(payload) <= $bytes THEN payload END AS payload
FROM message WHERE run_id = $run AND number > $after ORDER BY number LIMIT $limit
