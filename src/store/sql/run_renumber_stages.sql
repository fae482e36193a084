-- $positions has each stage's position in the $target, or NULL.
-- New positions are written below zero, and flipped by the next statement, so that none meets an old one.
WITH stages AS (
  UPDATE stage SET position = -$positions[position + 1] - 1 WHERE run_id = ANY ($runs) AND $positions[position + 1] <> position
), steps AS (
  UPDATE step SET position = -$positions[position + 1] - 1 WHERE run_id = ANY ($runs) AND $positions[position + 1] <> position
), dropped AS (
  DELETE FROM step WHERE run_id = ANY ($runs) AND $positions[position + 1] IS NULL
), children AS (
  UPDATE child_set SET position = -$positions[position + 1] - 1
  WHERE run_id = ANY ($runs) AND $positions[position + 1] IS DISTINCT FROM position
  RETURNING id, position, is_detached
), abandoned AS (
  INSERT INTO child_news (set_id, command) SELECT id, 'cancel' FROM children WHERE position IS NULL AND NOT is_detached
)
UPDATE run SET definition_id = $target WHERE id = ANY ($runs)
