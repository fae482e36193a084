-- Deletes the runs that the `doomed` before it has locked, with all that belongs to them.
results AS (DELETE FROM result WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[])),
runs AS (DELETE FROM run WHERE id = ANY ((SELECT ids FROM doomed)::uuid[])),
stages AS (DELETE FROM stage WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[])),
steps AS (DELETE FROM step WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[])),
signals AS (DELETE FROM signal WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[])),
entries AS (DELETE FROM journal WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[])),
blobs AS (UPDATE blob SET orphaned = true WHERE run_id = ANY ((SELECT ids FROM doomed)::uuid[]))
SELECT ids FROM doomed
