WITH reminders AS (
  INSERT INTO child_news (set_id) SELECT unnest($unfinished)
)
UPDATE child_set s
SET (waiting, open, completed, failed, cancelled, mode, next_ordinal, wants_redrive, first_failure)
  = (new.waiting, new.open, new.completed, new.failed, new.cancelled, new.mode, new.next_ordinal, new.wants_redrive, new.first_failure),
    ended_at = CASE WHEN new.is_done THEN coalesce(new.ended_at, clock()) END
FROM $sets new WHERE s.id = ANY (ARRAY[new.id])
