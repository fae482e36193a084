-- $workflows are those that the revision offers.
WITH marked AS (
  UPDATE revision SET is_current = (id = $revision_id) WHERE pool = $pool AND is_current <> (id = $revision_id)
)
UPDATE workflow SET owner = $pool, pinned = false WHERE name = ANY ($workflows) AND coalesce(owner, $pool) = $pool
