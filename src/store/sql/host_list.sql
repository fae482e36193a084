SELECT h.worker_id, r.pool, r.name AS revision, h.pod, h.process_started_at AS started_at, h.seen_at, h.stats,
       h.sink IS NOT NULL AS has_sink, l.id IS NOT NULL AS live,
       ARRAY(SELECT workflow || '@' || version FROM definition WHERE id = ANY (h.serves) ORDER BY id) AS serves
FROM host h LEFT JOIN revision r ON r.id = h.revision_id LEFT JOIN live_host l ON l.id = h.id
WHERE $with_gone OR l.id IS NOT NULL
ORDER BY l.id IS NULL, h.worker_id, h.seen_at DESC
