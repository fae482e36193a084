-- The first $limit of $ids that meet every condition that is not NULL or empty. A table is read only if a condition
-- needs it, the cheapest first, and always by its primary key.
SELECT id FROM unnest($ids) WITH ORDINALITY AS wanted(id, place)
WHERE CASE
  -- The first label has a check of its own, which costs half as much as the loop.
  WHEN cardinality($label_names) > 0 AND (
    SELECT true FROM run_label WHERE name = $label_names[1] AND value = $label_values[1] AND run_id = wanted.id
  ) IS NULL THEN false
  WHEN cardinality($label_names) > 1 AND EXISTS (
    SELECT FROM unnest($label_names[2:], $label_values[2:]) AS label(name, value)
    WHERE (SELECT true FROM run_label WHERE name = label.name AND value = label.value AND run_id = wanted.id) IS NULL
  ) THEN false
  WHEN $has_failed_cleanup IS NOT NULL AND $has_failed_cleanup = ((
    SELECT true FROM cleanup WHERE run_id = wanted.id AND status = 'FAILED' LIMIT 1) IS NULL) THEN false
  WHEN (cardinality($finished) > 0 OR $error_start IS NOT NULL OR $ended_from IS NOT NULL) AND (
    SELECT (cardinality($finished) = 0 OR status = ANY ($finished))
       AND ($error_start IS NULL OR starts_with(error, $error_start))
       AND ($ended_from IS NULL OR finished_at >= $ended_from AND finished_at < $ended_until)
    FROM result WHERE run_id = wanted.id) IS NOT TRUE THEN false
  WHEN cardinality($open) > 0 AND (
    SELECT CASE WHEN begun OR state = 'running' THEN 'RUNNING' ELSE 'PENDING' END = ANY ($open)
    FROM job WHERE run_id = wanted.id AND branch = 0) IS NOT TRUE THEN false
  WHEN ($definitions IS NOT NULL OR $key IS NOT NULL OR $parent IS NOT NULL) AND (
    SELECT ($definitions IS NULL OR definition_id = ANY ($definitions))
       AND ($key IS NULL OR idempotency_key = $key) AND ($parent IS NULL OR parent_id = $parent)
    FROM run WHERE id = wanted.id) IS NOT TRUE THEN false
  ELSE true END
ORDER BY place LIMIT $limit
