-- $1 the definitions, $2 the length of a period, $3 how many periods. The last is the one under way.
SELECT start, totals.*
FROM generate_series($3 - 1, 0, -1) AS back,
     LATERAL (SELECT date_bin($2, clock(), 'epoch') - back * $2 AS start) period,
     LATERAL (
       SELECT coalesce(sum(completed), 0)::bigint AS completed, coalesce(sum(failed), 0)::bigint AS failed,
              coalesce(max(backlog), 0)::bigint AS backlog
       FROM (
         SELECT sum(completed) AS completed, sum(failed) AS failed, sum(backlog) AS backlog
         FROM (
           -- Revisions that serve one definition each saw the same backlog.
           SELECT minute, sum(completed) AS completed, sum(failed) AS failed, max(backlog) AS backlog
           FROM tally WHERE minute >= start AND minute < start + $2 AND (definition_id = ANY ($1)) IS TRUE
           GROUP BY minute, definition_id) by_definition
         GROUP BY minute) by_minute) totals
ORDER BY start
