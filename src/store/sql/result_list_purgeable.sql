SELECT d.id AS definition_id, s.status, cutoff AS finished_before, undelivered_from, undelivered_until,
       '00000000-0000-0000-0000-000000000000'::uuid AS after
FROM definition d, unnest($statuses) AS s(status),
     LATERAL (SELECT clock() - make_interval(secs => least($age_seconds, 1.7e9)) AS cutoff, min(created_at) AS undelivered_from,
                     run_id_at(max(created_at), 1048575) AS undelivered_until
              FROM outbox WHERE workflow = d.workflow COLLATE "C") span
WHERE d.id = ANY ($definitions) AND d.engine <= session_engine()
  AND (SELECT run_id FROM result WHERE definition_id = d.id AND status = s.status ORDER BY run_id LIMIT 1)
                          < run_id_at(cutoff, 1048575)
