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

-- Gives every role the rights on a new table that it has on an old one, so that it goes on working without a new grant.
CREATE FUNCTION grant_like(new_table regclass, old_table regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  held record;
BEGIN
  FOR held IN SELECT grantee::regrole, privilege_type FROM pg_class, aclexplode(relacl)
              WHERE oid = old_table AND grantee NOT IN (relowner, 0) LOOP
    EXECUTE format('GRANT %s ON %s TO %s', held.privilege_type, new_table, held.grantee);
  END LOOP;
END $$;

SELECT grant_like('tally_entry', 'tally');
