-- $1 the definitions, $2 the statuses, $3 the age in seconds.
-- A run that finished after its workflow's oldest undelivered commit may have events in the outbox, so it stays.
SELECT d.id AS definition_id, s.status, cutoff AS finished_before, '00000000-0000-0000-0000-000000000000'::uuid AS after
FROM definition d, unnest($2::text[]) AS s(status),
     LATERAL (SELECT least(clock() - make_interval(secs => least($3, 1.7e9)), min(created_at)) AS cutoff
              FROM outbox WHERE workflow = d.workflow COLLATE "C") oldest
WHERE d.id = ANY ($1) AND (SELECT run_id FROM result WHERE definition_id = d.id AND status = s.status ORDER BY run_id LIMIT 1)
                          < run_id_at(cutoff, 4194303)
