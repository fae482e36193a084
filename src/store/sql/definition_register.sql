-- Returns the definition's id, or NULL if its label is taken by another structure; and the workflow's owner.
WITH registered AS (
  INSERT INTO definition AS d (workflow, version, structure_hash, structure, first_branches, output_position,
                               max_concurrent_runs, engine, label_pointers)
  VALUES ($workflow, $version, $hash, $structure, $first_branches, $output_position, $max_concurrent_runs, $engine,
          nullif($label_pointers::jsonb, '{}'))
  ON CONFLICT (workflow, version) DO UPDATE
  SET structure = excluded.structure, retired = false,
      -- An owned workflow's limit and labels are its current revision's to set, when its hosts report.
      max_concurrent_runs = CASE WHEN (SELECT owner FROM workflow WHERE name = $workflow) IS NULL
                                 THEN excluded.max_concurrent_runs ELSE d.max_concurrent_runs END,
      label_pointers = CASE WHEN (SELECT owner FROM workflow WHERE name = $workflow) IS NULL
                            THEN excluded.label_pointers ELSE d.label_pointers END
  WHERE d.structure_hash = excluded.structure_hash
  RETURNING id
), new_workflow AS (
  INSERT INTO workflow (name) VALUES ($workflow) ON CONFLICT DO NOTHING
), new_claim AS (
  INSERT INTO outbox_claim (workflow) VALUES ($workflow) ON CONFLICT DO NOTHING
), unpinned AS (
  -- A route set by hand lasts until a new version is introduced.
  UPDATE workflow SET pinned = false
  WHERE name = $workflow AND pinned AND NOT EXISTS (SELECT FROM definition WHERE workflow = $workflow AND version = $version)
)
SELECT (SELECT id FROM registered), (SELECT owner FROM workflow WHERE name = $workflow)
