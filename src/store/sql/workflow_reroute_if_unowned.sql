-- An unowned route goes to the latest version that a live host outside any pool offers. With none, it stays.
UPDATE workflow w SET route = latest.id
FROM (
  SELECT d.workflow, max(d.id) AS id
  FROM live_host h, unnest(h.offers) AS offer(id) JOIN definition d USING (id)
  WHERE h.revision_id IS NULL AND d.workflow = ANY ($workflows)
  GROUP BY d.workflow
) latest
WHERE w.name = latest.workflow AND w.owner IS NULL AND NOT w.pinned AND w.route IS DISTINCT FROM latest.id
