-- The last of the $periods is the one under way.
SELECT start, totals.*
FROM generate_series($periods - 1, 0, -1) AS back,
     LATERAL (SELECT date_bin($period, clock(), 'epoch') - back * $period AS start) period,
     LATERAL (
       SELECT coalesce(sum(completed), 0)::bigint AS completed, coalesce(sum(failed), 0)::bigint AS failed,
              coalesce(max(backlog), 0)::bigint AS backlog
       FROM (
         SELECT sum(completed) AS completed, sum(failed) AS failed, sum(backlog) AS backlog
         FROM (
           -- Revisions that serve one definition each saw the same backlog.
           SELECT minute, sum(completed) AS completed, sum(failed) AS failed, max(backlog) AS backlog
           FROM (SELECT minute, definition_id, completed, failed, backlog FROM tally
                  UNION ALL SELECT minute, definition_id, completed, failed, 0 FROM tally_entry) counted
           WHERE minute >= start AND minute < start + $period AND (definition_id = ANY ($definitions)) IS TRUE
           GROUP BY minute, definition_id) by_definition
         GROUP BY minute) by_minute) totals
ORDER BY start
