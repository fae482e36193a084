//! Makes connections with hostpool's settings, and finds out whether a pooler is in the way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Metrics, QueueMode, RecycleError, RecycleResult};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection as _, Executor, PgConnection, Row};
use tokio::time::timeout;

use crate::{DatabaseConfig, Error, Reason, Result, error::with_sources};

pub(in crate::store) type Pool = managed::Pool<Connector>;

pub(in crate::store) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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

pub(in crate::store) struct Connector {
    pub schema: String,
    options: PgConnectOptions,
    direct: Option<PgConnectOptions>,
    /// A transaction pooler is in the way: no session state, no named statements.
    pooled: AtomicBool,
}

pub(in crate::store) fn pool(config: &DatabaseConfig, size: usize) -> Result<Pool> {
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
    pub(super) fn is_pooled(&self) -> bool {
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

    pub(super) fn begin(&self) -> String {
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
