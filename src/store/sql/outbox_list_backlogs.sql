SELECT w.name AS workflow, w.sink IS NOT NULL AS has_sink, w.hosts,
       w.is_abandoned AND (w.sink IS NOT NULL OR fresh.events + held.events > 0) AS is_abandoned,
       fresh.events + held.events AS undelivered, held.retrying, held.dead AS dead_letters,
       least(fresh.oldest, held.oldest) AS oldest_at, held.last_error
FROM sinks w,
     LATERAL (SELECT coalesce(sum(size), 0) AS events, min(created_at) AS oldest
              FROM outbox WHERE workflow = w.name COLLATE "C") fresh,
     LATERAL (SELECT coalesce(sum((SELECT count(*) FROM held_event WHERE run_id = h.run_id)), 0)::bigint AS events,
                     count(*) FILTER (WHERE retry_at IS NOT NULL AND failures > 0) AS retrying,
                     count(*) FILTER (WHERE retry_at IS NULL) AS dead,
                     min(oldest_at) AS oldest, max(last_error) AS last_error
              FROM event_hold h WHERE workflow = w.name) held
ORDER BY w.name
