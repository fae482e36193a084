UPDATE workflow new SET owner = $pool, closed = false, pinned = false, ramp_route = NULL, ramp_percent = 0
FROM workflow old WHERE new.name = $workflow AND old.name = $workflow
RETURNING old.owner
