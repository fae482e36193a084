-- The columns of one run beyond its summary. $2 is a `Payloads`.
, r.definition_id,
CASE WHEN $2 = 2 OR $2 = 1 AND x.run_id IS NOT NULL THEN r.input END AS input,
ARRAY(SELECT output FROM stage WHERE $2 > 0 AND x.status = 'COMPLETED' AND run_id = r.id AND position >= d.output_position
      ORDER BY position) AS outputs,
(SELECT coalesce(json_agg(s), '[]')::text FROM (
   SELECT position, attempt, status, started_at, finished_at, worker_id, error FROM stage WHERE run_id = r.id) s) AS outcomes,
(SELECT coalesce(json_agg(j), '[]')::text FROM (
   SELECT position, attempt, state, started_at, wake_at, awaits,
          (SELECT worker_id FROM host WHERE id = host_id AND state = 'running') AS worker_id
   FROM job WHERE run_id = r.id AND (branch > 0 OR open_branches = 0)) j) AS jobs,
(SELECT coalesce(json_object_agg(stage_id, entry), '{}')::text FROM (
   SELECT DISTINCT ON (stage_id) stage_id, entry FROM journal WHERE x.run_id IS NULL AND run_id = r.id AND kind = 'progress'
   ORDER BY stage_id, id DESC) p) AS progress
