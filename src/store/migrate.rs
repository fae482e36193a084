//! Brings the schema up to date. Migrations only add, so a schema newer than this program is fine.

use sqlx::query;

use super::Store;
use crate::Result;

const MIGRATIONS: [&str; 2] =
    [include_str!("../../migrations/0001_tables.sql"), include_str!("../../migrations/0002_create_run.sql")];

impl Store {
    /// Applies the migrations that are missing, all or none, and says how many those were.
    pub async fn migrate(&self) -> Result<usize> {
        let schema = self.schema();
        let mut tx = self.transaction().await?.patient();
        tx.script("SET LOCAL lock_timeout = 0".into()).await?;
        tx.execute(query("SELECT pg_advisory_xact_lock(hashtext('hostpool.migrate'), hashtext($1))").bind(schema)).await?;
        // Each is made only if missing, since even `IF NOT EXISTS` needs the right to create.
        let (has_schema, has_table): (bool, bool) = tx
            .one(
                query(
                    "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
                        EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'migration')",
                )
                .bind(schema),
            )
            .await?;
        if !has_schema {
            tx.script(format!("CREATE SCHEMA \"{schema}\"")).await?;
        }
        if !has_table {
            tx.script("CREATE TABLE migration (number int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())".into())
                .await?;
        }
        let (applied,): (i64,) = tx.one(query("SELECT count(*) FROM migration")).await?;
        let missing = MIGRATIONS.get(applied as usize..).unwrap_or_default();
        for (number, migration) in (applied + 1..).zip(missing) {
            // Waiting long for a lock would queue every running host behind this one.
            tx.script(format!("SET LOCAL lock_timeout = '5s'; {migration}; INSERT INTO migration VALUES ({number})")).await?;
        }
        tx.commit().await?;
        Ok(missing.len())
    }
}
