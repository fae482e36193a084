//! Brings the schema up to date. Migrations only add, so a schema newer than this program is fine.

use sqlx::query;

use super::{Store, past_contention};
use crate::{Error, Result};

const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/0001_tables.sql"),
    include_str!("../../migrations/0002_create_run.sql"),
];

impl Store {
    /// Applies the migrations that are missing, all or none, and says how many those were.
    pub async fn migrate(&self) -> Result<usize> {
        past_contention(|| self.migrate_to(&MIGRATIONS)).await
    }

    async fn migrate_to(&self, migrations: &[&str]) -> Result<usize> {
        let (encoding,): (String,) = self
            .one(query("SELECT current_setting('server_encoding')"))
            .await?;
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return Err(Error::invalid_config(format!(
                "the database's encoding is {encoding}, which cannot hold every payload: use a database with UTF8"
            )));
        }
        let schema = self.schema();
        let mut tx = self.transaction().await?.patient();
        tx.script("SET LOCAL lock_timeout = 0".into()).await?;
        tx.execute(
            query("SELECT pg_advisory_xact_lock(hashtext('hostpool.migrate'), hashtext($1))")
                .bind(schema),
        )
        .await?;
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
        let missing = migrations.get(applied as usize..).unwrap_or_default();
        for (number, migration) in (applied + 1..).zip(missing) {
            // Hosts queue behind a migration that waits for a lock. But autovacuum gives way only after a second.
            tx.script(format!("SET LOCAL lock_timeout = '1500ms'; {migration}; INSERT INTO migration VALUES ({number})")).await?;
        }
        tx.commit().await?;
        Ok(missing.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestDatabase;

    #[tokio::test]
    async fn a_migration_gives_way_to_running_hosts_and_is_applied_whole_by_a_later_try() {
        let database = TestDatabase::new().await;
        let store = &database.client().store;
        let later = [
            &MIGRATIONS[..],
            &[
                "ALTER TABLE run ADD later int",
                "ALTER TABLE job ADD later int",
            ],
        ]
        .concat();
        let mut host = store.transaction().await.unwrap();
        host.execute(query("UPDATE job SET writes = writes"))
            .await
            .unwrap();

        assert!(store.migrate_to(&later).await.unwrap_err().is_contention());
        host.execute(query("UPDATE run SET priority = priority"))
            .await
            .unwrap();
        host.commit().await.unwrap();

        assert_eq!(store.migrate_to(&later).await.unwrap(), 2);
    }
}
