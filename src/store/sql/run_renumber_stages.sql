-- $1 the runs, $2 each stage's position in the target or NULL, $3 the target.
-- New positions are written below zero, and flipped by the next statement, so that none meets an old one.
WITH stages AS (
  UPDATE stage SET position = -($2::int[])[position + 1] - 1 WHERE run_id = ANY ($1) AND $2[position + 1] <> position
), steps AS (
  UPDATE step SET position = -$2[position + 1] - 1 WHERE run_id = ANY ($1) AND $2[position + 1] <> position
), dropped AS (
  DELETE FROM step WHERE run_id = ANY ($1) AND $2[position + 1] IS NULL
)
UPDATE run SET definition_id = $3 WHERE id = ANY ($1)
