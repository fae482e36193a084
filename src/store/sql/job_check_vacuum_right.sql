-- The owners of the table and of the database may vacuum, and from PostgreSQL 17 on so may a role with MAINTAIN.
SELECT pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'job'::regclass), 'USAGE')
    OR pg_has_role((SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE')
    OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege('job', 'MAINTAIN') ELSE false END
