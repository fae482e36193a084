WITH released AS (
  UPDATE outbox_claim SET host_id = NULL, token = NULL, until = '-infinity'
  WHERE workflow = ANY ($workflows) AND token = $token
  RETURNING true
), fence AS (
  SELECT count(*) = cardinality($workflows) AS holds FROM released
), forgotten AS (
  DELETE FROM outbox o USING $page page
  WHERE (SELECT holds FROM fence)
    AND o.workflow = ANY (ARRAY[page.workflow COLLATE "C"]) AND o.id = page.id
)
SELECT holds FROM fence
