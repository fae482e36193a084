WITH verdict AS (
  SELECT EXISTS (SELECT FROM job WHERE run_id = $run AND branch = $branch AND token = $token)
     AND NOT EXISTS (SELECT FROM step WHERE run_id = $run AND name = $name AND kind = 'signal' AND result IS NOT NULL) AS drops
), dropped AS (
  -- By its payload too: a repeat of this statement must spare a better signal that has come since.
  DELETE FROM signal WHERE run_id = $run AND name = $name AND payload = $payload AND (SELECT drops FROM verdict)
)
SELECT drops FROM verdict
