SELECT r.*,
  CASE WHEN $payloads_if_open OR $payloads_if_finished AND r.finished_at IS NOT NULL
       THEN (SELECT input FROM run WHERE id = r.run_id) END AS input,
  ARRAY(SELECT output FROM stage
        WHERE $payloads_if_finished AND r.status = 'COMPLETED' AND run_id = r.run_id AND position >= r.output_position
        ORDER BY position) AS outputs,
  (SELECT true FROM child_set WHERE run_id = r.run_id LIMIT 1) IS NOT NULL AS has_children,
  (SELECT coalesce(json_agg(s), '[]')::text FROM (
     SELECT position, attempt, status, started_at, finished_at, worker_id, error::json FROM outcome WHERE run_id = r.run_id) s) AS ended,
  (SELECT coalesce(json_agg(j), '[]')::text FROM (
     SELECT j.position, j.attempt, j.started_at, coalesce(j.awaits, '{}') AS awaits,
            (SELECT worker_id FROM host WHERE id = j.host_id AND j.state = 'running') AS worker_id,
            -- Only the cursor has a run's start time.
            CASE c.state WHEN 'scheduled' THEN c.state ELSE j.state END AS state,
            CASE c.state WHEN 'scheduled' THEN c.wake_at ELSE j.wake_at END AS wake_at
     FROM (SELECT * FROM job WHERE run_id = r.run_id AND branch = 0 LIMIT 1) c,
          LATERAL (SELECT * FROM job WHERE run_id = c.run_id AND (branch > 0 OR open_branches = 0) OFFSET 0) j) j) AS open,
  (SELECT coalesce(json_object_agg(stage_id, entry::json), '{}')::text FROM (
     SELECT DISTINCT ON (stage_id) stage_id, entry FROM journal WHERE r.finished_at IS NULL AND run_id = r.run_id AND kind = 'progress'
     ORDER BY stage_id, id DESC) p) AS progress
FROM summary r
