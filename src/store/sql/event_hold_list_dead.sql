SELECT run_id, workflow, failures, first_failed_at, last_error, sequence,
       split_part(event, ' ', 1) AS event,
       (SELECT count(*) - 1 FROM held_event WHERE run_id = h.run_id) AS held_behind
FROM (SELECT * FROM event_hold
      WHERE retry_at IS NULL
        AND ($workflow::text IS NULL OR workflow = $workflow)
        AND ($run::uuid IS NULL OR run_id = $run)
      ORDER BY run_id LIMIT $limit) h,
     LATERAL (SELECT sequence, event FROM held_event WHERE run_id = h.run_id
              ORDER BY sequence LIMIT 1) first
WHERE $sequence::int IS NULL OR sequence = $sequence
