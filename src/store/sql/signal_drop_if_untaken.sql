WITH verdict AS (
  SELECT EXISTS (SELECT FROM job WHERE run_id = $run AND branch = $branch AND token = $token)
     AND NOT EXISTS (SELECT FROM step WHERE run_id = $run AND name = $name AND kind = 'signal' AND result IS NOT NULL) AS drops
), dropped AS (
  DELETE FROM signal WHERE run_id = $run AND name = $name AND (SELECT drops FROM verdict)
)
SELECT drops FROM verdict
