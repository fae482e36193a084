-- The transactions that are writing to the outbox: any, or those that are $among some earlier ones.
SELECT ARRAY(
  SELECT virtualtransaction FROM pg_locks
  WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND relation = 'outbox'::regclass AND mode = 'RowExclusiveLock'
    AND ($among::text[] IS NULL OR virtualtransaction = ANY ($among)))
