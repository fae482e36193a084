-- The last $limit ids from $from and before $until in the index that $source names, newest first.
--
-- Each `= ANY (ARRAY[x])` is `= x`, but the planner then cannot get the order from the primary key,
-- where it might have to pass every other run.
SELECT CASE $source
  WHEN 'all' THEN ARRAY(SELECT id FROM run WHERE id >= $from AND id < $until ORDER BY id DESC LIMIT $limit)
  WHEN 'key' THEN ARRAY(
    SELECT id FROM workflow w, LATERAL (SELECT id FROM run WHERE workflow = w.name AND idempotency_key = $key LIMIT 1) r
    WHERE id >= $from AND id < $until ORDER BY id DESC LIMIT $limit)
  WHEN 'failed cleanup' THEN ARRAY(
    SELECT DISTINCT run_id FROM cleanup WHERE status = 'FAILED' AND run_id >= $from AND run_id < $until
    ORDER BY run_id DESC LIMIT $limit)
  WHEN 'parent' THEN ARRAY(
    SELECT id FROM run WHERE parent_id = ANY (ARRAY[$parent]) AND id >= $from AND id < $until
    ORDER BY parent_id DESC, id DESC LIMIT $limit)
  WHEN 'label' THEN ARRAY(
    SELECT run_id FROM run_label WHERE name = $label_name AND value = $label_value AND run_id >= $from AND run_id < $until
    ORDER BY run_id DESC LIMIT $limit)
  WHEN 'error' THEN ARRAY(
    SELECT run_id FROM result
    WHERE left(split_part(error, '",', 1), 200) COLLATE "C" = ANY (ARRAY[left(split_part($error_start, '",', 1), 200)])
      AND starts_with(error, $error_start) AND run_id >= $from AND run_id < $until
    ORDER BY left(split_part(error, '",', 1), 200) COLLATE "C" DESC, run_id DESC LIMIT $limit)
  WHEN 'finished' THEN ARRAY(
    SELECT run_id FROM unnest($definitions) AS d(wanted), unnest($statuses) AS s(wanted), LATERAL (
      SELECT run_id FROM result
      WHERE definition_id = ANY (ARRAY[d.wanted]) AND status = s.wanted AND run_id >= $from AND run_id < $until
      ORDER BY definition_id DESC, status DESC, run_id DESC LIMIT $limit) page
    ORDER BY run_id DESC LIMIT $limit)
  WHEN 'definitions' THEN ARRAY(
    SELECT id FROM unnest($definitions) AS d(wanted), LATERAL (
      SELECT id FROM run WHERE definition_id = ANY (ARRAY[wanted]) AND id >= $from AND id < $until
      ORDER BY definition_id DESC, id DESC LIMIT $limit) page
    ORDER BY id DESC LIMIT $limit)
END
