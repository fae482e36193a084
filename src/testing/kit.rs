//! A host whose runs skip their waits.

use std::time::Duration;

use super::TestDatabase;
use crate::model::Span;
use crate::{
    Client, Error, Host, HostOptions, NewRun, Registry, Result, Run, RunId, StageState,
    StageStatus, Timestamp,
};

/// A running host on a [`TestDatabase`], for testing workflows without waiting for their timers.
#[derive(Debug)]
pub struct TestKit {
    database: TestDatabase,
    host: Host,
}

impl TestKit {
    /// Starts a host for `registry`.
    pub async fn start(registry: Registry) -> Result<Self> {
        let database = TestDatabase::try_new().await?;
        // Skipping one run's wait must not end another's lease.
        let options = HostOptions {
            stale_lease_threshold: Some(Span::seconds(100 * 365 * 24 * 3600)),
            job_absolute_timeout: Some(Span::default()),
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

    /// Lets a run go on, skipping its start time, sleeps, polls and retry pauses, until it has
    /// ended or awaits a signal. Then send that signal, or [`advance`](Self::advance) past its
    /// timeout, and settle it again.
    pub async fn settle(&self, run_id: RunId) -> Result<Run> {
        for _ in 0..1_000_000 {
            let run = self.client().get(run_id).await?;
            let open = open_stages(&run);
            let now = self.client().store.read_clock().await?;
            if !open.iter().all(|stage| is_waiting(stage, now)) {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            }
            let sleeping = open.iter().filter(|stage| stage.awaits.is_empty());
            match sleeping.filter_map(|stage| stage.wake_at).min() {
                Some(next) => self.advance(next.since(now)).await?,
                None => return Ok(run),
            }
        }
        Err(Error::unsuccessful(format!(
            "run {run_id} neither ends nor awaits a signal"
        )))
    }
}

/// The stages of the group that the run is in that have no outcome yet.
fn open_stages(run: &Run) -> Vec<&StageState> {
    use StageStatus::{Pending, Running, Suspended};
    let mut open: Vec<_> = run
        .stages
        .iter()
        .filter(|stage| matches!(stage.status, Pending | Running | Suspended))
        .collect();
    let group = open.first().map(|stage| stage.group);
    open.retain(|stage| Some(stage.group) == group);
    open
}

fn is_waiting(stage: &StageState, now: Timestamp) -> bool {
    match stage.wake_at {
        Some(at) => at > now,
        None => !stage.awaits.is_empty(),
    }
}
