-- A `Snapshot`, as JSON. Counts stop at $limit, unless that is NULL.
WITH known AS MATERIALIZED (
  SELECT id, queue, workflow, version, structure_hash FROM definition
  WHERE NOT retired OR id IN (SELECT unnest(serves) FROM revision)
), lease AS MATERIALIZED (
  -- A revision's gate runs are in the queue `-id`. `OFFSET 0` keeps each look-up to one queue's part of the index.
  SELECT j.queue, j.host_id
  FROM (SELECT queue FROM known UNION ALL SELECT -id FROM revision) q,
       LATERAL (SELECT queue, host_id FROM job WHERE queue = q.queue AND state = 'running' OFFSET 0) j
), load AS MATERIALIZED (
  SELECT d.id, json_build_object(
    'open_runs', (SELECT count(*) FROM (SELECT FROM job WHERE queue = d.queue AND branch = 0 LIMIT $limit) counted),
    'running', (SELECT count(*) FROM lease WHERE queue = d.queue),
    'due', backlog.jobs,
    'backlog_age', extract(epoch FROM clock() - backlog.since),
    'next_timer_in', extract(epoch FROM (SELECT min(wake_at) FROM job WHERE queue = d.queue AND wake_at IS NOT NULL) - clock()),
    'admissible', EXISTS (SELECT FROM job WHERE queue = d.queue AND state = 'held' AND branch = 0)
      AND coalesce(free_places(d.workflow) > 0, true)
  ) AS load
  FROM (SELECT * FROM known WHERE (SELECT true FROM job WHERE queue = known.queue LIMIT 1) OFFSET 0) d,
  LATERAL (
    SELECT count(*) AS jobs, min(since) AS since FROM (
      (SELECT changed_at AS since FROM job WHERE queue = d.queue AND state IN ('ready', 'suspect') LIMIT $limit)
      UNION ALL
      (SELECT wake_at FROM job WHERE queue = d.queue AND wake_at <= clock() LIMIT $limit)
    ) due
  ) backlog
), host_report AS (
  SELECT h.revision_id, json_agg(json_build_object(
    'id', h.id, 'pod_uid', h.pod_uid, 'started_at', h.process_started_at, 'live', h.id IN (SELECT id FROM live_host),
    'engine', h.engine, 'seen_at', h.seen_at, 'draining_since', h.draining_since,
    'own_registration', CASE WHEN NOT (h.serves @> r.serves AND h.serves <@ r.serves)
                             THEN json_build_object('serves', h.serves, 'offers', h.offers) END,
    'running', coalesce(held.leases, 0), 'sink', coalesce(h.stats -> 'eventSink', '{}')
  )) AS hosts
  FROM host h JOIN revision r ON r.id = h.revision_id
  LEFT JOIN (SELECT host_id, count(*) AS leases FROM lease GROUP BY host_id) held ON held.host_id = h.id
  WHERE NOT h.stopped OR held.leases > 0
  GROUP BY h.revision_id
)
SELECT json_build_object(
  'installation', (SELECT id FROM installation),
  'taken_at', clock(),
  'oldest_child_news', (SELECT id FROM child_news ORDER BY id LIMIT 1),

  'definitions', (
    SELECT coalesce(json_object_agg(d.id, json_build_object(
      'pair', json_build_object('workflow', d.workflow, 'version', d.version),
      'structure_hash', d.structure_hash,
      -- A host with other versions than its revision takes no job.
      'has_live_host', d.id IN (SELECT unnest(h.serves) FROM live_host h LEFT JOIN revision r ON r.id = h.revision_id
                                WHERE (h.serves @> r.serves AND h.serves <@ r.serves) IS NOT FALSE),
      'load', coalesce(load.load, '{}')
    )), '{}')
    FROM known d LEFT JOIN load USING (id)
  ),

  'workflows', (
    SELECT coalesce(json_object_agg(d.workflow, json_build_object(
      'owner', w.owner,
      'pinned', w.pinned,
      'versions', d.versions,
      'routing', json_build_object(
        'route', w.route, 'ramp_route', w.ramp_route, 'ramp_percent', w.ramp_percent, 'closed', w.closed, 'sink', w.sink),
      'events', json_build_object(
        'deliverable', fresh.created_at IS NOT NULL OR retry.pending, 'retrying', retry.pending,
        'holds', held.holds, 'dead_letters', held.dead, 'oldest_at', least(fresh.created_at, held.oldest_at))
    )), '{}')
    FROM (SELECT workflow, array_agg(id ORDER BY id) AS versions FROM known GROUP BY workflow) d
    JOIN workflow w ON w.name = d.workflow
    LEFT JOIN LATERAL (SELECT created_at FROM outbox WHERE workflow = w.name COLLATE "C" ORDER BY id LIMIT 1) fresh ON true,
    LATERAL (SELECT EXISTS (SELECT FROM event_hold WHERE workflow = w.name AND retry_at IS NOT NULL) AS pending OFFSET 0) retry,
    LATERAL (
      SELECT count(*) AS holds, count(*) FILTER (WHERE retry_at IS NULL) AS dead, min(oldest_at) AS oldest_at
      FROM (SELECT retry_at, oldest_at FROM event_hold WHERE workflow = w.name ORDER BY retry_at DESC LIMIT $limit) counted
    ) held
  ),

  'revisions', (
    SELECT coalesce(json_object_agg(pool, revisions), '{}') FROM (
      SELECT r.pool, json_agg(json_build_object(
        'id', r.id, 'name', r.name, 'sink', r.sink, 'claims', r.claims,
        'registration', json_build_object('serves', r.serves, 'offers', r.offers),
        'is_current', r.is_current,
        'hosts', coalesce(h.hosts, '[]'),
        'gate_runs', (
          SELECT coalesce(json_agg(json_build_object('id', run_id, 'key', (SELECT idempotency_key FROM run WHERE id = run_id))), '[]')
          FROM job WHERE queue = -r.id AND branch = 0 AND parent_id IS NULL),
        'has_gate_work', (SELECT true FROM job WHERE queue = -r.id LIMIT 1) IS NOT NULL
      )) AS revisions
      FROM revision r LEFT JOIN host_report h ON h.revision_id = r.id
      GROUP BY r.pool
    ) pools
  )
)
