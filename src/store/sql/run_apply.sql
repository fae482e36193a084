SELECT ARRAY(SELECT run_id FROM refused) AS refused, EXISTS (SELECT FROM events) AS has_events
