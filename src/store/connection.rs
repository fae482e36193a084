//! Connections: their settings, their deadlines, and life behind a transaction pooler.
//!
//! The pool is deadpool's, not sqlx's, which spends a round trip on every release and waits for ever on a
//! connection whose packets are dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, Connection as _, Executor, FromRow, PgConnection, Postgres, Row};
use tokio::time::timeout;

use super::{DatabaseConfig, Store};
use crate::model::Backoff;
use crate::{Error, Reason, Result, error::with_sources};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;
pub(super) type Pool = managed::Pool<Connector>;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);

/// The statements are written for one plan each, and the hot tables' statistics are always out of date.
const SETTINGS: [(&str, &str); 9] = [
    // `model::ENGINE`. The database keeps a session off the runs of definitions that need more.
    ("hostpool.engine", "2"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("client_min_messages", "error"),
    ("default_transaction_isolation", "read committed"),
    // A backend that waits for a lock would not notice that its client has given up, and they would pile up.
    ("lock_timeout", "15s"),
    // A frozen or cut-off process must not keep runs locked.
    ("idle_in_transaction_session_timeout", "15s"),
];

pub(super) struct Connector {
    pub schema: String,
    options: PgConnectOptions,
    direct: Option<PgConnectOptions>,
    /// A transaction pooler is in the way: no session state, no named statements.
    pooled: AtomicBool,
}

pub(super) fn pool(config: &DatabaseConfig, size: usize) -> Result<Pool> {
    let url = config.url.as_deref().ok_or_else(|| {
        Error::invalid_config("no database: set DATABASE_URL or pass --database-url")
    })?;
    let connector = Connector {
        schema: config.checked_schema()?,
        options: config.connect_options(url)?,
        direct: config
            .direct_url
            .as_deref()
            .map(|url| config.connect_options(url))
            .transpose()?,
        pooled: AtomicBool::new(false),
    };
    Ok(Pool::builder(connector)
        .max_size(size)
        .queue_mode(QueueMode::Lifo)
        .build()
        .expect("no timeouts, so no runtime is needed"))
}

impl Connector {
    fn is_pooled(&self) -> bool {
        self.pooled.load(Ordering::Relaxed)
    }

    /// How to get a session of one's own, if there is a way.
    pub fn session_options(&self) -> Option<PgConnectOptions> {
        self.direct
            .clone()
            .or_else(|| (!self.is_pooled()).then(|| self.options.clone()))
    }

    /// Temporary tables come first unless they are listed, and `create_run` keeps this path in its caller's session.
    fn search_path(&self) -> String {
        format!("\"{}\",pg_temp", self.schema)
    }

    async fn connect(&self) -> sqlx::Result<PgConnection> {
        // A pooler shows itself by refusing or dropping the settings.
        if !self.is_pooled() {
            let options = self
                .options
                .clone()
                .options(SETTINGS)
                .options([("search_path", self.search_path())]);
            match PgConnection::connect_with(&options).await {
                Ok(mut connection) => {
                    let probe =
                        "SELECT current_setting('search_path'), current_setting('plan_cache_mode')";
                    let found = connection.fetch_one(probe).await?;
                    if (found.get(0), found.get(1)) == (self.search_path(), "force_generic_plan") {
                        return Ok(connection);
                    }
                }
                Err(sqlx::Error::Database(refusal)) if refusal.message().contains("options") => {}
                Err(error) => return Err(error),
            }
            self.pooled.store(true, Ordering::Relaxed);
        }
        PgConnection::connect_with(&self.options.clone().statement_cache_capacity(0)).await
    }

    fn begin(&self) -> String {
        if !self.is_pooled() {
            return "BEGIN".into();
        }
        let settings: String = SETTINGS
            .iter()
            .map(|(name, value)| format!("; SET LOCAL {name} = '{value}'"))
            .collect();
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {}{settings}",
            self.search_path()
        )
    }

    fn unreachable(&self, cause: Reason) -> Error {
        let address = match self.options.get_socket() {
            Some(folder) => folder.display().to_string(),
            None => format!("{}:{}", self.options.get_host(), self.options.get_port()),
        };
        Error::Unreachable { address, cause }
    }
}

impl managed::Manager for Connector {
    type Type = PgConnection;
    type Error = Error;

    async fn create(&self) -> Result<PgConnection> {
        match timeout(CONNECT_TIMEOUT, self.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => {
                let message = match &error {
                    sqlx::Error::Io(error) => with_sources(error),
                    sqlx::Error::Database(refusal) => refusal.message().into(),
                    error => with_sources(error),
                };
                Err(self.unreachable(Reason::caused_by(message, error)))
            }
            Err(_) => {
                let message = format!("no answer within {}s", CONNECT_TIMEOUT.as_secs());
                Err(self.unreachable(message.into()))
            }
        }
    }

    async fn recycle(
        &self,
        connection: &mut PgConnection,
        metrics: &Metrics,
    ) -> RecycleResult<Error> {
        let in_use = metrics.last_used() < Duration::from_secs(2);
        if in_use
            || matches!(
                timeout(Duration::from_secs(2), connection.ping()).await,
                Ok(Ok(()))
            )
        {
            return Ok(());
        }
        Err(RecycleError::message("the idle connection is dead"))
    }
}

/// A connection in use. Dropped in mid-statement or mid-transaction, it is closed, which rolls back.
pub(crate) struct Session {
    pub(super) store: Store,
    connection: Option<Object<Connector>>,
    in_transaction: bool,
    in_statement: bool,
    deadline: Duration,
}

impl Store {
    async fn checkout(&self) -> Result<Session> {
        let connection = match timeout(STATEMENT_TIMEOUT, self.0.pool.get()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(PoolError::Backend(error))) => return Err(error),
            _ => return Err(Error::Timeout(STATEMENT_TIMEOUT)),
        };
        Ok(Session {
            store: self.clone(),
            connection: Some(connection),
            in_transaction: false,
            in_statement: false,
            deadline: STATEMENT_TIMEOUT,
        })
    }

    /// A session for a statement that needs no transaction. It must be committed all the same.
    pub(super) async fn session(&self) -> Result<Session> {
        let session = self.checkout().await?;
        if self.0.pool.manager().is_pooled() {
            session.begin().await
        } else {
            Ok(session)
        }
    }

    pub async fn transaction(&self) -> Result<Session> {
        self.checkout().await?.begin().await
    }

    pub async fn all<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> Result<Vec<T>> {
        let mut session = self.session().await?;
        let rows = session.all(query).await;
        // After a refusal this rolls back, which spares a pooler the loss of its connection.
        if !session.in_statement {
            session.commit().await?;
        }
        rows
    }

    pub async fn optional<T: for<'r> FromRow<'r, PgRow>>(
        &self,
        query: Query<'_>,
    ) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> Result<T> {
        self.optional(query)
            .await?
            .ok_or(Error::Database(sqlx::Error::RowNotFound))
    }

    pub async fn execute(&self, query: Query<'_>) -> Result<()> {
        self.all::<()>(query).await.map(drop)
    }

    /// Runs a statement that cannot be in a transaction, and so must name the schema itself.
    pub(super) async fn script(&self, sql: String) -> Result<()> {
        self.checkout().await?.patient().script(sql).await
    }

    /// Closes the connections that have not been needed for a while.
    pub fn close_idle_connections(&self) {
        self.0
            .pool
            .retain(|_, metrics| metrics.last_used() < Duration::from_secs(60));
    }
}

impl Session {
    async fn begin(mut self) -> Result<Self> {
        self.in_transaction = true;
        self.script(self.store.0.pool.manager().begin()).await?;
        Ok(self)
    }

    /// Allows for statements whose work grows with the data.
    pub fn patient(mut self) -> Self {
        self.deadline = Duration::from_secs(600);
        self
    }

    pub async fn all<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<Vec<T>> {
        let query = query.persistent(!self.store.0.pool.manager().is_pooled());
        let deadline = self.deadline;
        let answer = timeout(deadline, self.start().fetch_all(query)).await;
        let rows = self.finish(answer.ok())?;
        rows.iter().map(|row| Ok(T::from_row(row)?)).collect()
    }

    pub async fn optional<T: for<'r> FromRow<'r, PgRow>>(
        &mut self,
        query: Query<'_>,
    ) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<T> {
        self.optional(query)
            .await?
            .ok_or(Error::Database(sqlx::Error::RowNotFound))
    }

    pub async fn execute(&mut self, query: Query<'_>) -> Result<()> {
        self.all::<()>(query).await.map(drop)
    }

    /// Runs statements that take no parameters.
    pub(super) async fn script(&mut self, sql: String) -> Result<()> {
        let deadline = self.deadline;
        let answer = timeout(deadline, self.start().execute(AssertSqlSafe(sql))).await;
        self.finish(answer.ok()).map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.script("COMMIT".into()).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    fn start(&mut self) -> &mut PgConnection {
        self.in_statement = true;
        self.connection.as_mut().expect("taken only on drop")
    }

    fn finish<T>(&mut self, answer: Option<sqlx::Result<T>>) -> Result<T> {
        let answer = answer.map_or(Err(Error::Timeout(self.deadline)), |answer| Ok(answer?));
        self.in_statement = answer.as_ref().is_err_and(Error::is_transient);
        if self.in_statement {
            // What broke this connection has most likely broken the idle ones too.
            self.store.0.pool.retain(|_, _| false);
        }
        answer
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self
            .connection
            .take()
            .filter(|_| self.in_statement || self.in_transaction)
        {
            drop(Object::take(connection));
        }
    }
}

/// Repeats a transaction that needs many locks, and so may lose out to running hosts. The loser is rolled back whole.
pub(crate) async fn past_contention<T, F: Future<Output = Result<T>>>(
    transaction: impl Fn() -> F,
) -> Result<T> {
    const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(1));
    for tries in 1..10 {
        match transaction().await {
            Err(error) if error.is_contention() => tokio::time::sleep(PAUSES.after(tries)).await,
            answer => return answer,
        }
    }
    transaction().await
}
