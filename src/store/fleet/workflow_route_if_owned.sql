-- $1: pool, $2: workflow, then a `Routing`. A route that was pinned since the operator looked stays.
UPDATE workflow
SET route = CASE WHEN pinned THEN route ELSE $3 END, ramp_route = $4, ramp_percent = $5, closed = $6, sink = $7
WHERE name = $2 AND owner = $1
