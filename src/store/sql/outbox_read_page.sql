-- $1 the workflows, $2 the events wanted of each. A row is read whole, so a page may run over.
SELECT w.name AS workflow, id, run_ids, sequences, events,
       CASE WHEN (SELECT true FROM event_hold WHERE workflow = w.name LIMIT 1)
            THEN ARRAY(SELECT run_id FROM event_hold WHERE run_id = ANY (o.run_ids)) ELSE '{}' END AS held
FROM unnest($1::text[]) AS w(name), LATERAL (
  SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS before
  FROM (SELECT * FROM outbox WHERE workflow = w.name COLLATE "C" ORDER BY id LIMIT $2 / 4 + 1) head) o
WHERE before < $2
ORDER BY id
