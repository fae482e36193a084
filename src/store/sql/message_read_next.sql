SELECT number, octet_length(payload) AS bytes, CASE WHEN octet_length(payload) <= $bytes THEN payload END AS value
FROM unnest(ARRAY[$receiver, '']) AS wanted(taker), LATERAL (
  SELECT * FROM message WHERE run_id = $run AND channel = $channel AND taken_by = taker ORDER BY number LIMIT 1) m
WHERE taken_by <> '' OR (sent_at <= $deadline) IS NOT FALSE
LIMIT 1
