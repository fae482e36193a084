//! Brings the schema up to date while hosts go on working.
//!
//! Migrations only add, so a schema that is newer than this program is fine. Each has a transaction
//! of its own. Processes take turns by an advisory lock that lasts as long as that transaction,
//! which also works through a transaction pooler.

mod history;
mod index;
mod list;
#[cfg(test)]
mod tests;

use std::time::Duration;

use sha2::{Digest, Sha256};
use sqlx::query;
use tokio::time::sleep;

use self::history::History;
use self::index::Index;
use self::list::MIGRATIONS;
use super::{DatabaseConfig, Session, Store};
use crate::model::Backoff;
use crate::{Error, Reason, Result};

/// How many migrations release 0.1 has. Until those are applied, nothing can use the schema.
const FIRST_RELEASE: usize = 2;
/// Hosts queue behind a migration that holds or wants a lock, so a try is cut off after this long.
const LONGEST_TRY: Duration = Duration::from_millis(1200);
const TRIES: u32 = 15;
const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(50), Duration::from_secs(1));

const INSUFFICIENT_PRIVILEGE: &str = "42501";
const QUERY_CANCELED: &str = "57014";

/// One change to the schema.
#[derive(Clone, Copy)]
enum Migration {
    /// Statements that together take well under [`LONGEST_TRY`], however many runs there are.
    Script(&'static str),
    /// An index on a table that may have rows.
    Index(Index),
}

impl Migration {
    fn checksum(&self) -> String {
        let text = match self {
            // Git may have checked the file out with either kind of line end.
            Self::Script(sql) => sql.replace("\r\n", "\n"),
            Self::Index(Index {
                name,
                table,
                definition,
            }) => format!("{name} ON {table} {definition}"),
        };
        hex::encode(Sha256::digest(text))
    }
}

/// How a schema compares with what this program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchemaState {
    /// No migration has been applied.
    Absent,
    /// Some are missing.
    Behind,
    /// It has all of this program's, and perhaps later ones.
    Current,
}

impl Store {
    /// Applies the migrations that are missing, and says how many this call applied.
    ///
    /// It may be dropped at any point. The next call goes on from there.
    pub async fn migrate(&self) -> Result<usize> {
        if self.schema_state().await? == SchemaState::Current {
            return Ok(0);
        }
        self.check_encoding().await?;
        self.migrate_to(MIGRATIONS).await
    }

    /// Only reads, and waits for no index build.
    pub async fn schema_state(&self) -> Result<SchemaState> {
        let mut session = self.session().await?;
        let history = History::read(&mut session, MIGRATIONS).await?;
        session.commit().await?;
        Ok(match history.applied() {
            0 => SchemaState::Absent,
            applied if applied < MIGRATIONS.len() => SchemaState::Behind,
            _ => SchemaState::Current,
        })
    }

    async fn check_encoding(&self) -> Result<()> {
        let (encoding,): (String,) = self
            .one(query("SELECT current_setting('server_encoding')"))
            .await?;
        if ["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return Ok(());
        }
        Err(Error::invalid_config(format!(
            "the database's encoding is {encoding}, which cannot hold every payload: \
             use a database with UTF8"
        )))
    }

    async fn migrate_to(&self, migrations: &[Migration]) -> Result<usize> {
        let mut applied = 0;
        loop {
            let mut tx = self.take_turn().await?;
            let mut history = History::read(&mut tx, migrations).await?;
            if history.applied() < FIRST_RELEASE {
                // Release 0.1 may be making the schema too, under this lock. It waits for the lock
                // whenever it starts, so later migrations leave it free.
                let lock =
                    "SELECT pg_advisory_xact_lock(hashtext('hostpool.migrate'), hashtext($1))";
                tx.execute(query(lock).bind(self.schema())).await?;
                history = History::read(&mut tx, migrations).await?;
            }
            if history.applied() >= migrations.len() {
                tx.commit().await?;
                return Ok(applied);
            }
            if let Err(error) = apply_next(&mut tx, &history, migrations).await {
                return Err(self.explain(error, &history));
            }
            tx.commit().await?;
            applied += 1;
        }
    }

    /// Begins a transaction that no other process migrates beside.
    ///
    /// It polls, because a statement that waited for the lock would hold a snapshot, and an index
    /// build waits for all who hold one.
    async fn take_turn(&self) -> Result<Session> {
        let lock =
            "SELECT pg_try_advisory_xact_lock(hashtext('hostpool.migrate.turn'), hashtext($1))";
        let mut refusals = 0;
        loop {
            let mut tx = self.transaction().await?.patient();
            let (is_ours,): (bool,) = tx.one(query(lock).bind(self.schema())).await?;
            if is_ours {
                return Ok(tx);
            }
            tx.commit().await?;
            refusals += 1;
            if refusals == 5 {
                tracing::info!(
                    "waiting for another process to migrate schema {}",
                    self.schema()
                );
            }
            sleep(PAUSES.after(refusals)).await;
        }
    }

    /// Says which migration failed, unless a later call may well succeed.
    fn explain(&self, error: Error, history: &History) -> Error {
        let (schema, number) = (self.schema(), history.applied() + 1);
        if error.is_transient() {
            tracing::warn!("migration {number} of schema {schema} is not applied yet: {error}");
            return error;
        }
        if has_code(&error, INSUFFICIENT_PRIVILEGE) {
            let role = match &history.owner {
                Some(owner) => format!("the role {owner}, which owns its tables"),
                None => "a role that may create it".into(),
            };
            let message = format!(
                "schema {schema} needs migration {number}, and this role lacks the right to apply \
                 it ({error}): run `hostpool migrate` as {role}"
            );
            return Error::MigrationDenied(Reason::caused_by(message, error));
        }
        let cause = match &error {
            Error::NotMigrated => "a table, column or function that it needs is missing".into(),
            error => error.to_string(),
        };
        let message = format!(
            "migration {number} of schema {schema} failed, and those before it stay applied: {cause}"
        );
        Error::Migration(Reason::caused_by(message, error))
    }
}

impl DatabaseConfig {
    /// Migrates as a later release with one more index would. It is for the upgrade tests.
    #[doc(hidden)]
    pub async fn migrate_with_test_index(&self) -> Result<usize> {
        let index = Migration::Index(Index {
            name: "job_for_test",
            table: "job",
            definition: "(attempt) WHERE state = 'suspect'",
        });
        Store::lazy(self, 2)?
            .migrate_to(&[MIGRATIONS, &[index]].concat())
            .await
    }
}

/// Applies and records the first of `migrations` that `history` lacks.
async fn apply_next(tx: &mut Session, history: &History, migrations: &[Migration]) -> Result<()> {
    if let Some(owner) = &history.owner {
        // What an administrator's role made for itself, the workers' role could not use.
        tx.script(format!("SET LOCAL ROLE {owner}")).await?;
    }
    let change = match &migrations[history.applied()] {
        Migration::Script(sql) => (*sql).to_owned(),
        Migration::Index(index) => index.prepare(tx).await?,
    };
    let sql = history.record_next(tx.store.schema(), migrations) + &change;
    if history.applied() < FIRST_RELEASE {
        tx.script(sql).await
    } else {
        run_giving_way(tx, &sql).await
    }
}

/// Runs `sql` in short tries. Between them `tx` keeps its turn, so that hosts can catch up.
async fn run_giving_way(tx: &mut Session, sql: &str) -> Result<()> {
    tx.script("SAVEPOINT untried".into()).await?;
    let mut tries = 1;
    loop {
        // A short wait ends a deadlock before PostgreSQL picks a host or a user as its victim.
        // But autovacuum gives way only to one who has waited for a second.
        let lock_timeout = if tries % 5 == 0 { "0" } else { "100ms" };
        // As one statement, so that the timeout is for all of it.
        let attempt = format!(
            "SET LOCAL lock_timeout = '{lock_timeout}'; SET LOCAL statement_timeout = {};
             DO $try$ BEGIN EXECUTE $migration${sql}$migration$; END $try$",
            LONGEST_TRY.as_millis()
        );
        let Err(error) = tx.script(attempt).await else {
            return Ok(());
        };
        if tries == TRIES || !(error.is_contention() || has_code(&error, QUERY_CANCELED)) {
            return Err(error);
        }
        tx.script("ROLLBACK TO untried".into()).await?;
        sleep(PAUSES.after(tries)).await;
        tries += 1;
    }
}

fn has_code(error: &Error, code: &str) -> bool {
    matches!(error, Error::Database(sqlx::Error::Database(refusal))
        if refusal.code().as_deref() == Some(code))
}
