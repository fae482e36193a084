INSERT INTO host (id, worker_id, revision_id, pod, pod_uid, process_started_at, serves, offers, sink, slots,
                  retention_seconds, retention_statuses, stats)
VALUES ($id, $worker_id, $revision, $pod, $pod_uid, $started_at, $serves, $offers, $sink, $slots,
        $retention_seconds, $retention_statuses, $stats::json)
ON CONFLICT DO NOTHING
