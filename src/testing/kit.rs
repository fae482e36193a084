//! A host whose runs skip their waits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::TestDatabase;
use crate::model::Span;
use crate::{
    Client, Error, Host, HostOptions, NewRun, Registry, Result, Run, RunId, Stage, StageResult,
    Workflow,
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
            .without_lingering()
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

    /// Lets a run and its children go on, skipping start times, sleeps, polls and retry pauses, until
    /// it has ended or awaits a signal or a message. Then send that, or [`advance`](Self::advance) past
    /// its timeout, and settle it again.
    pub async fn settle(&self, run_id: RunId) -> Result<Run> {
        for _ in 0..1_000_000 {
            let family = self.client().store.family_activity(run_id).await?;
            match family.next_timer {
                _ if family.is_busy => tokio::time::sleep(Duration::from_millis(1)).await,
                Some(next) => self.advance(next.since(family.now)).await?,
                None => return self.client().get(run_id).await,
            }
        }
        Err(Error::unsuccessful(format!(
            "run {run_id} neither ends nor awaits a signal or a message"
        )))
    }
}

/// A workflow that stands in for the child `workflow`, and answers at once. Add it to the registry,
/// after the real one if that is there.
///
/// ```
/// use hostpool::{Registry, testing::stand_in};
///
/// let registry = Registry::new().with(stand_in("ocr", |file: String| Ok(format!("text of {file}"))));
/// ```
pub fn stand_in<I, O>(
    workflow: &str,
    answer: impl Fn(I) -> StageResult<O> + Send + Sync + 'static,
) -> Workflow
where
    I: DeserializeOwned + JsonSchema + 'static,
    O: Serialize + JsonSchema + Send + 'static,
{
    let stage = Stage::new("stand-in", move |input, _| {
        std::future::ready(answer(input))
    });
    Workflow::builder(workflow).pipe(stage).build()
}
