-- $1 the workflows, $2 the claim's token; $3 and $4 the rows that were read.
WITH released AS (
  UPDATE outbox_claim SET host_id = NULL, token = NULL, until = '-infinity' WHERE workflow = ANY ($1) AND token = $2 RETURNING true
), fence AS (
  SELECT count(*) = cardinality($1) AS holds FROM released
), forgotten AS (
  DELETE FROM outbox o USING unnest($3::text[], $4::bigint[]) AS page(workflow, id)
  WHERE (SELECT holds FROM fence) AND o.workflow = ANY (ARRAY[page.workflow COLLATE "C"]) AND o.id = page.id
)
SELECT holds FROM fence
