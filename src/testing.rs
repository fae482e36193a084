//! A test kit: a private PostgreSQL, a database for each test, and a clock that a test can move.
//!
//! It needs PostgreSQL's server programs, from `HOSTPOOL_POSTGRES_BIN`, the `PATH` or where packages put them.
//! It never reads `DATABASE_URL`.

use std::time::Duration;

use tokio::sync::OnceCell;

use crate::model::Span;
// For the benchmarks.
#[doc(hidden)]
pub use crate::private_postgres::Postgres;
use crate::store::Store;
use crate::{Client, Error, Host, HostOptions, NewRun, Registry, Result, Run, RunId, StageStatus};

/// A new, migrated database on a server that all the tests of a process share, and that goes when the process does.
pub struct TestDatabase {
    url: String,
    client: Client,
}

impl TestDatabase {
    /// Makes one.
    ///
    /// # Panics
    /// If PostgreSQL is not installed or does not start.
    pub async fn new() -> Self {
        Self::try_new()
            .await
            .unwrap_or_else(|error| panic!("no test database: {error}"))
    }

    async fn try_new() -> Result<Self> {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        let server = SERVER.get_or_try_init(Postgres::temporary).await?;
        let name = format!("test_{:x}", rand::random::<u64>());
        Store::lazy(&server.url().into(), 1)?
            .create_database(&name)
            .await?;
        let url = format!("{}/{name}", server.url().trim_end_matches("/postgres"));
        let client = Client::connect(&url).await?;
        client.migrate().await?;
        Ok(Self { url, client })
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client on it.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Moves its clock forward. Timers, retries, leases and retention all go by that clock.
    pub async fn advance(&self, by: Duration) -> Result<()> {
        self.client.store.advance_clock(by).await?;
        self.client.flush().await;
        Ok(())
    }
}

/// A running host on a [`TestDatabase`], for testing workflows without waiting for their timers.
pub struct TestKit {
    database: TestDatabase,
    host: Host,
}

impl TestKit {
    /// Starts a host for `registry`.
    pub async fn start(registry: Registry) -> Result<Self> {
        let database = TestDatabase::try_new().await?;
        // Skipping one run's wait must not end another's lease.
        let (forever, off) = (
            Some(Span::seconds(100 * 365 * 24 * 3600)),
            Some(Span::default()),
        );
        let options = HostOptions {
            stale_lease_threshold: forever,
            job_absolute_timeout: off,
            ..HostOptions::default()
        };
        let host = Host::builder(database.url(), registry)
            .options(options)
            .build()?;
        host.start().await?;
        Ok(Self { database, host })
    }

    /// A client on its database.
    pub fn client(&self) -> &Client {
        self.host.client()
    }

    /// Moves the clock forward.
    pub async fn advance(&self, by: Duration) -> Result<()> {
        self.client().store.advance_clock(by).await
    }

    /// The database.
    pub fn database(&self) -> &TestDatabase {
        &self.database
    }

    /// Creates a run and [settles](Self::settle) it.
    pub async fn run(&self, run: NewRun) -> Result<Run> {
        self.settle(self.client().create(run).await?.run_id).await
    }

    /// Lets a run go on, skipping its start time, sleeps, polls and retry pauses, until it has ended or awaits a signal.
    /// Then send that signal, or [`advance`](Self::advance) past its timeout, and settle it again.
    pub async fn settle(&self, run_id: RunId) -> Result<Run> {
        for _ in 0..1_000_000 {
            let run = self.client().get(run_id).await?;
            let is_over = |status| {
                !matches!(
                    status,
                    StageStatus::Pending | StageStatus::Running | StageStatus::Suspended
                )
            };
            let group = run
                .stages
                .iter()
                .find(|stage| !is_over(stage.status))
                .map(|stage| stage.group);
            let open: Vec<_> = run
                .stages
                .iter()
                .filter(|stage| Some(stage.group) == group && !is_over(stage.status))
                .collect();
            let now = self.client().store.read_clock().await?;
            let is_waiting = open.iter().all(|stage| {
                stage
                    .wake_at
                    .map_or(!stage.awaits.is_empty(), |at| at > now)
            });
            match open
                .iter()
                .filter(|stage| stage.awaits.is_empty())
                .filter_map(|stage| stage.wake_at)
                .min()
            {
                _ if !is_waiting => tokio::time::sleep(Duration::from_millis(1)).await,
                Some(next) => self.advance(next.since(now)).await?,
                None => return Ok(run),
            }
        }
        Err(Error::Conflict(format!(
            "run {run_id} neither ends nor awaits a signal"
        )))
    }
}
