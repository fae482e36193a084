//! Makes connections with hostpool's settings, and finds out whether a pooler is in the way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Metrics, QueueMode, RecycleError, RecycleResult};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, PgConnection, Row};
use tokio::time::timeout;

use super::abandoned::{Abandoned, Backend};
use super::dialer::{Dialer, SERVER_STATE};
use super::spare::Spare;
use crate::{DatabaseConfig, Error, Result};

pub(in crate::store) type Pool = managed::Pool<Connector>;

/// The statements are written for one plan each, and the hot tables' statistics are always stale.
const SETTINGS: [(&str, &str); 9] = [
    // Our `Engine`. The database keeps a session off the runs of definitions that need more.
    ("hostpool.engine", "2"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("client_min_messages", "error"),
    ("default_transaction_isolation", "read committed"),
    // Shorter than a session's patience, so that the wait ends with an error that names it.
    ("lock_timeout", "15s"),
    // A frozen or cut-off process must not keep runs locked.
    ("idle_in_transaction_session_timeout", "15s"),
];
/// That last setting, which a session raises while it sends a large statement.
pub(super) const IDLE_IN_TRANSACTION_SECONDS: usize = 15;

/// A place in the pool.
pub(in crate::store) struct Connection {
    /// `None` once it has been closed, after which the pool discards the place.
    pub(super) driver: Option<PgConnection>,
    /// Its server's index among those of the URL.
    pub(super) server: usize,
    /// Behind a pooler, it is known only during a transaction.
    pub(super) backend: Option<Backend>,
}

pub(in crate::store) struct Connector {
    pub schema: String,
    pub(super) dialer: Dialer,
    direct: Option<Dialer>,
    pub(super) spare: Spare,
    pub(super) abandoned: Abandoned,
    /// A transaction pooler is in the way: no session state, no named statements.
    pooled: AtomicBool,
}

pub(in crate::store) fn pool(config: &DatabaseConfig, size: usize) -> Result<Pool> {
    let url = config.url.as_deref().ok_or_else(|| {
        Error::invalid_config("no database: set DATABASE_URL or pass --database-url")
    })?;
    let dialer = |url| config.target(url).map(Dialer::new);
    let connector = Connector {
        schema: config.checked_schema()?,
        dialer: dialer(url)?,
        direct: config.direct_url.as_deref().map(dialer).transpose()?,
        spare: Spare::default(),
        abandoned: Abandoned::default(),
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

    /// Temporary tables come first unless they are listed, and `create_run` keeps this path in its
    /// caller's session.
    fn search_path(&self) -> String {
        format!("\"{}\",pg_temp", self.schema)
    }

    /// The way to a session of one's own. Behind a transaction pooler that needs a direct URL.
    pub(super) fn session_dialer(&self) -> Option<&Dialer> {
        let unpooled = (!self.is_pooled()).then_some(&self.dialer);
        self.direct.as_ref().or(unpooled)
    }

    /// A session of one's own, outside the pool and without hostpool's settings, if there is a way.
    pub async fn open_session(&self) -> Result<Option<PgConnection>> {
        let Some(dialer) = self.session_dialer() else {
            return Ok(None);
        };
        let attempt = |server| {
            dialer.open(server, |options| async move {
                let mut driver = options.connect().await?;
                let state = driver.fetch_one(SERVER_STATE).await?;
                Ok((driver, state))
            })
        };
        dialer.find(attempt).await.map(Some)
    }

    /// A connection without hostpool's settings, which any pooler takes.
    pub(super) async fn open_bare(&self, server: usize) -> sqlx::Result<PgConnection> {
        let connect = |options: PgConnectOptions| async {
            options.statement_cache_capacity(0).connect().await
        };
        self.dialer.open(server, connect).await
    }

    /// `None` if there is a pooler, which shows itself by refusing or dropping the settings.
    async fn open_with_settings(
        &self,
        server: usize,
    ) -> sqlx::Result<Option<(PgConnection, Backend)>> {
        let connect = |options: PgConnectOptions| async {
            let search_path = [("search_path", self.search_path())];
            options
                .options(SETTINGS)
                .options(search_path)
                .connect()
                .await
        };
        let mut driver = match self.dialer.open(server, connect).await {
            Ok(driver) => driver,
            Err(sqlx::Error::Database(refusal)) if refusal.message().contains("options") => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        let probe = format!(
            "{}, current_setting('search_path'), current_setting('plan_cache_mode')",
            Backend::IDENTIFY
        );
        let found = driver.fetch_one(AssertSqlSafe(probe)).await?;
        let has_settings =
            (found.get(2), found.get(3)) == (self.search_path(), "force_generic_plan");
        Ok(has_settings.then(|| (driver, Backend::new(server, &found))))
    }

    async fn connect(&self, server: usize) -> sqlx::Result<(Connection, PgRow)> {
        let direct = if self.is_pooled() {
            None
        } else {
            self.open_with_settings(server).await?
        };
        let (mut driver, backend) = match direct {
            Some((driver, backend)) => (driver, Some(backend)),
            None => {
                self.pooled.store(true, Ordering::Relaxed);
                (self.open_bare(server).await?, None)
            }
        };
        let state = driver.fetch_one(SERVER_STATE).await?;
        let driver = Some(driver);
        Ok((
            Connection {
                driver,
                server,
                backend,
            },
            state,
        ))
    }

    /// Behind a pooler it also answers with the backend that the transaction was given.
    pub(super) fn begin(&self) -> String {
        if !self.is_pooled() {
            return "BEGIN".into();
        }
        let settings: String = SETTINGS
            .iter()
            .map(|(name, value)| format!("; SET LOCAL {name} = '{value}'"))
            .collect();
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; \
             SET LOCAL search_path = {}{settings}; {}",
            self.search_path(),
            Backend::IDENTIFY
        )
    }
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let before = self.dialer.current();
        // Boxed, or every statement's future, and so every caller's, would carry its size and
        // depth.
        let connection = Box::pin(self.dialer.find(|server| self.connect(server))).await?;
        if connection.server != before {
            // Notices are sent on the new server from now on.
            self.spare.recall();
        }
        Ok(connection)
    }

    async fn recycle(
        &self,
        connection: &mut Connection,
        metrics: &Metrics,
    ) -> RecycleResult<Error> {
        let is_current = connection.server == self.dialer.current();
        let Some(driver) = connection.driver.as_mut().filter(|_| is_current) else {
            return Err(RecycleError::message("it is closed, or to the last server"));
        };
        if metrics.last_used() < Duration::from_secs(2) {
            return Ok(());
        }
        match timeout(Duration::from_secs(2), driver.ping()).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(RecycleError::message("the idle connection is dead")),
        }
    }
}
