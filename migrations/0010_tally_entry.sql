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

-- A role that could add to `tally` goes on working without a new grant.
DO $$
DECLARE
  worker regrole;
BEGIN
  FOR worker IN SELECT grantee FROM pg_class, aclexplode(relacl)
                WHERE oid = 'tally'::regclass AND privilege_type = 'INSERT' AND grantee NOT IN (relowner, 0) LOOP
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON tally_entry TO %s', worker);
  END LOOP;
END $$;
