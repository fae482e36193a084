//! Builds an index on a table that is in use, without blocking those who write to it.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, Executor, query};
use tokio::time::sleep;

use crate::Result;
use crate::store::{Session, Store};

const POLL: Duration = Duration::from_millis(250);

/// `CREATE INDEX name ON table definition`.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub name: &'static str,
    pub table: &'static str,
    /// The columns in brackets, and any `INCLUDE` or `WHERE`. Behind a pooler there is no search
    /// path, so it cannot name a function or a type of the schema.
    pub definition: &'static str,
}

#[derive(sqlx::FromRow)]
struct BuildState {
    /// `None` if there is no such index.
    is_valid: Option<bool>,
    is_table_empty: bool,
    is_being_built: bool,
}

impl Index {
    /// Builds the index if its table has rows, and returns the SQL that is left for the
    /// migration's transaction `tx`.
    pub async fn prepare(&self, tx: &mut Session) -> Result<String> {
        let Self {
            name,
            table,
            definition,
        } = self;
        let schema = tx.store.schema().to_owned();
        let target = format!("{name} ON \"{schema}\".{table} {definition}");
        let mut progress = self.progress(tx).await?;
        // The server goes on with a build whose process has died.
        while progress.is_being_built {
            sleep(POLL).await;
            progress = self.progress(tx).await?;
        }
        match progress.is_valid {
            Some(true) => return Ok(String::new()),
            // A concurrent build would wait for every older transaction in the user's database.
            None if progress.is_table_empty => return Ok(format!("CREATE INDEX {target}")),
            // An interrupted build leaves an invalid index.
            Some(false) | None => {}
        }
        tracing::info!("building the index {name} on {schema}.{table}");
        let statements = [
            format!("DROP INDEX CONCURRENTLY IF EXISTS \"{schema}\".{name}"),
            format!("CREATE INDEX CONCURRENTLY {target}"),
        ];
        // The build waits for all who hold a snapshot, and `tx` holds that of its last query until
        // its next statement. `SHOW` takes none.
        let show_life = "SHOW lock_timeout";
        tx.script(show_life.into()).await?;
        let store = tx.store.clone();
        let mut build = std::pin::pin!(store.run_without_timeouts(statements));
        loop {
            tokio::select! {
                built = &mut build => return built.map(|()| String::new()),
                // An idle transaction is ended, and another process would take the turn.
                () = sleep(POLL) => tx.script(show_life.into()).await?,
            }
        }
    }

    async fn progress(&self, tx: &mut Session) -> Result<BuildState> {
        // The view of builds hides the table from other roles, and `pg_locks` does not. Within a
        // transaction the view does not change, unless it is told to.
        tx.script("SELECT pg_stat_clear_snapshot()".into()).await?;
        let read = query(
            "SELECT (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)) AS is_valid,
                    pg_relation_size(to_regclass($2)) = 0 AS is_table_empty,
                    EXISTS (SELECT FROM pg_stat_progress_create_index p JOIN pg_locks l USING (pid)
                            WHERE p.datname = current_database() AND l.relation = to_regclass($2))
                      AS is_being_built",
        );
        tx.one(read.bind(self.name).bind(self.table)).await
    }
}

impl Store {
    /// Runs each statement outside a transaction, for as long as it takes.
    async fn run_without_timeouts(&self, statements: [String; 2]) -> Result<()> {
        let Some(mut connection) = self.0.pool.manager().open_session().await? else {
            // A pooler's connections are shared, so the role's own timeouts have to stay.
            for statement in statements {
                self.script(statement).await?;
            }
            return Ok(());
        };
        connection
            .execute("SET statement_timeout = 0; SET lock_timeout = 0")
            .await?;
        for statement in statements {
            connection.execute(AssertSqlSafe(statement)).await?;
        }
        Ok(connection.close().await?)
    }
}
