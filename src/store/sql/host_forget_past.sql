WITH hosts AS (
  DELETE FROM host WHERE id IN (SELECT id FROM host WHERE seen_at < clock() - interval '1 day' FOR UPDATE SKIP LOCKED)
), tallies AS (
  DELETE FROM tally WHERE minute < clock() - interval '8 days'
)
