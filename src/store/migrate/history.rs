//! The table `migration`, which has a row for each migration that has been applied.

use sqlx::query;

use super::Migration;
use crate::store::Session;
use crate::{Error, Result};

/// What a schema records about its migrations.
pub(super) struct History {
    has_schema: bool,
    /// The role that owns the table, quoted. `None` if there is no table yet.
    pub owner: Option<String>,
    /// One for each applied migration. Release 0.1 recorded none.
    checksums: Vec<Option<String>>,
}

impl History {
    /// Reads it, and checks that the applied migrations are the same as those in `migrations`.
    pub async fn read(session: &mut Session, migrations: &[Migration]) -> Result<Self> {
        let schema = session.store.schema().to_owned();
        let find_table = query(
            "SELECT c.relowner::regrole::text FROM pg_namespace n
             LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'migration'
             WHERE n.nspname = $1::name",
        );
        let found: Option<(Option<String>,)> = session.optional(find_table.bind(&schema)).await?;
        let mut history = Self {
            has_schema: found.is_some(),
            owner: found.and_then(|(owner,)| owner),
            checksums: Vec::new(),
        };
        if history.owner.is_some() {
            // Through JSON, since 0.1's table has no such column.
            let read = format!(
                "SELECT to_jsonb(m) ->> 'checksum' FROM \"{schema}\".migration m ORDER BY number"
            );
            let rows: Vec<(Option<String>,)> =
                session.all(query(sqlx::AssertSqlSafe(read))).await?;
            history.checksums = rows.into_iter().map(|(checksum,)| checksum).collect();
        }
        history.verify(&schema, migrations)?;
        Ok(history)
    }

    /// How many migrations have been applied.
    pub fn applied(&self) -> usize {
        self.checksums.len()
    }

    fn verify(&self, schema: &str, migrations: &[Migration]) -> Result<()> {
        for (number, (recorded, migration)) in (1..).zip(self.checksums.iter().zip(migrations)) {
            if recorded
                .as_ref()
                .is_some_and(|recorded| *recorded != migration.checksum())
            {
                let message = format!(
                    "migration {number} of schema {schema} was applied with another text than this \
                     program has for it: use the release of hostpool that made the schema, or a \
                     later one"
                );
                return Err(Error::Migration(message.into()));
            }
        }
        Ok(())
    }

    /// The statements that record the next of `migrations`, having made what they need.
    pub fn record_next(&self, schema: &str, migrations: &[Migration]) -> String {
        let mut sql = String::new();
        // Each is made only if missing, since even `IF NOT EXISTS` needs the right to create.
        if !self.has_schema {
            sql += &format!("CREATE SCHEMA \"{schema}\";");
        }
        if self.owner.is_none() {
            sql += "CREATE TABLE migration \
                    (number int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());";
        }
        if self.checksums.iter().all(Option::is_none) {
            // It allows NULL, so that 0.1 can still add its rows.
            sql += "ALTER TABLE migration ADD IF NOT EXISTS checksum text;";
        }
        let rows: Vec<_> = (1..)
            .zip(&migrations[..=self.applied()])
            .map(|(number, migration)| format!("({number}, '{}')", migration.checksum()))
            .collect();
        sql + &format!(
            "INSERT INTO migration (number, checksum) VALUES {} ON CONFLICT (number)
             DO UPDATE SET checksum = excluded.checksum WHERE migration.checksum IS NULL;",
            rows.join(", ")
        )
    }
}
