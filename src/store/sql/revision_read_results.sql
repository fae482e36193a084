-- A `CandidateResults`, as JSON.
SELECT json_build_object(
  'gate', (
    SELECT json_build_object(
      'status', coalesce(e.status, 'OPEN'), 'run', r.id,
      -- The message is left out: it is the user's text, and could hold anything.
      'code', coalesce(substring(e.error FROM '"code":"([A-Z_]+)"'), e.status))
    FROM run r LEFT JOIN result e ON e.run_id = r.id
    WHERE r.workflow = $gate_workflow AND r.idempotency_key = $gate_key
  ),
  'outcomes', (
    SELECT json_build_object('completed', coalesce(sum(completed), 0), 'failed', coalesce(sum(failed), 0))
    FROM tally
    -- With room for a difference between the operator's clock and the database's.
    WHERE minute >= $since - interval '5 minutes' AND revision_id = (SELECT id FROM revision WHERE pool = $pool AND name = $revision)
  )
)
