-- How many runs one commit ended, written in that commit so that no crash loses the count.
-- Hosts add these to `tally` as they report. Adding to it directly would make their commits wait for each other.
CREATE TABLE tally_entry (
  minute        timestamptz NOT NULL DEFAULT date_trunc('minute', clock()),
  definition_id int NOT NULL,
  -- 0 outside a pool.
  revision_id   int NOT NULL,
  completed     int NOT NULL,
  failed        int NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
