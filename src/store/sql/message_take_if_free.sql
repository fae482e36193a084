-- The lock keeps the claim from ending meanwhile, so that no later execution of the step can take a second message.
UPDATE message SET taken_by = CASE WHEN $fits THEN $receiver ELSE '/' END
WHERE run_id = $run AND number = $number AND taken_by IN ('', $receiver)
  AND (SELECT token FROM job WHERE run_id = $run AND branch = $branch FOR SHARE) = $token
RETURNING true
