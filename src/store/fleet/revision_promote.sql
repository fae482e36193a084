-- $1: pool, $2: the revision's id, $3: the workflows that it offers.
WITH marked AS (
  UPDATE revision SET is_current = (id = $2) WHERE pool = $1 AND is_current <> (id = $2)
)
UPDATE workflow SET owner = $1, pinned = false WHERE name = ANY ($3) AND coalesce(owner, $1) = $1
