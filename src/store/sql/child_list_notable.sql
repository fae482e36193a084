-- Up to $steps of a run's steps that have children, each with up to $runs of those. What has failed or is open is chosen
-- before what has completed. No index has a child's state, so the set's counts say when a look can stop, or need not begin.
SELECT s.*, coalesce(chosen.ids, '{}') AS run_ids, coalesce(chosen.parents, '{}') AS parents
FROM (
  SELECT *, position IS NULL AS is_superseded, count(*) OVER () AS steps FROM child_set WHERE run_id = $run
  ORDER BY position IS NULL, failed = 0, completed = total, id + 0 DESC LIMIT $steps) s,
LATERAL (
  SELECT array_agg(c.run_id ORDER BY c.ordinal) AS ids,
         array_agg(c.run_id) FILTER (WHERE (SELECT true FROM child_set WHERE run_id = c.run_id LIMIT 1)) AS parents
  FROM (
    SELECT state, least(size, $runs - (sum(size) OVER (ORDER BY place) - size)) AS size
    FROM unnest('{FAILED,OPEN,CANCELLED,WAITING,COMPLETED}'::text[], ARRAY[s.failed, s.open, s.cancelled, s.waiting, s.completed])
         WITH ORDINALITY AS counted(state, size, place)) wanted,
  LATERAL (
    SELECT run_id, ordinal FROM child WHERE set_id = s.id AND state = wanted.state
    ORDER BY ordinal LIMIT greatest(wanted.size, 0)) c) chosen
ORDER BY s.id
