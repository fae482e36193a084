SELECT ARRAY(
  SELECT name FROM sinks w
  WHERE name = ANY ($workflows) AND CASE WHEN is_abandoned THEN
    (SELECT true FROM outbox WHERE workflow = w.name COLLATE "C" LIMIT 1)
    OR (SELECT true FROM event_hold WHERE workflow = w.name LIMIT 1) END)
