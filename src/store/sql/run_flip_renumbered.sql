WITH stages AS (
  UPDATE stage SET position = -position - 1 WHERE run_id = ANY ($runs) AND position < 0
), children AS (
  UPDATE child_set SET position = -position - 1 WHERE run_id = ANY ($runs) AND position < 0
)
UPDATE step SET position = -position - 1 WHERE run_id = ANY ($runs) AND position < 0
