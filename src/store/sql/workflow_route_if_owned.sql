-- A route that was pinned since the operator looked stays.
UPDATE workflow
SET route = CASE WHEN pinned THEN route ELSE $route END,
    ramp_route = $ramp_route, ramp_percent = $ramp_percent, closed = $closed, sink = $sink
WHERE name = $workflow AND owner = $pool
