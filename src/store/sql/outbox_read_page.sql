-- Walks each workflow's rows until it has $events events or $share bytes, so that few rows are
-- measured in vain. The workflows then take turns, a row each, until the page has $bytes.
-- A row is read whole, so a page may run over by one.
WITH RECURSIVE walk AS (
  SELECT workflow, place, 0 AS turn, 0::bigint AS id, 0::bigint AS events_so_far,
         0::bigint AS bytes_so_far, 0 AS bytes,
         NULL::uuid[] AS run_ids, NULL::int[] AS sequences, NULL::text[] AS events,
         NULL::text AS contexts
  FROM unnest($workflows::text[]) WITH ORDINALITY AS w(workflow, place)
  UNION ALL
  SELECT workflow, place, turn + 1, next.id, events_so_far + next.size,
         bytes_so_far + next.bytes, next.bytes, next.run_ids, next.sequences, next.events,
         next.contexts
  FROM walk, LATERAL (
    -- The stored size of a compressed row says little of the memory that it will take.
    SELECT *, CASE WHEN pg_column_compression(events) IS NULL THEN pg_column_size(events)
                   ELSE octet_length(array_send(events)) END
              + coalesce(octet_length(contexts), 0) AS bytes
    FROM (SELECT id, size, run_ids, sequences, events FROM outbox
          WHERE workflow = walk.workflow COLLATE "C" AND id > walk.id ORDER BY id LIMIT 1) first,
         LATERAL (
           SELECT json_object_agg(id, json_build_object('labels', labels, 'parentRunId', parent_id))::text AS contexts
           FROM unnest(first.run_ids) AS wanted(run_id),
                LATERAL (SELECT id, labels, parent_id FROM run WHERE id = wanted.run_id LIMIT 1) r
           WHERE (labels IS NOT NULL OR parent_id IS NOT NULL)
             -- Asked first, so that the runs of a workflow with neither are not looked up.
             AND (SELECT true FROM run
                  WHERE workflow = walk.workflow AND (labels IS NOT NULL OR parent_id IS NOT NULL) LIMIT 1)) runs
    -- Keeps the planner from measuring once for each use.
    OFFSET 0) next
  WHERE turn < $rows AND events_so_far < $events AND bytes_so_far < $share
)
SELECT workflow, id, bytes, run_ids, sequences, events, contexts,
       CASE WHEN (SELECT true FROM event_hold WHERE workflow = page.workflow LIMIT 1)
            THEN ARRAY(SELECT run_id FROM event_hold WHERE run_id = ANY (page.run_ids))
            ELSE '{}' END AS held
FROM (SELECT *, sum(bytes) OVER (ORDER BY turn, place ROWS UNBOUNDED PRECEDING) - bytes AS before
      FROM walk WHERE turn > 0) page
WHERE before < $bytes
ORDER BY turn, place
