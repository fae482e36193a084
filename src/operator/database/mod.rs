//! The pools' databases. Pools with the same address share one connection, and one migration.

mod migration;
mod poller;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use self::migration::Migrator;
use self::poller::{Contents, PollResult, Tables, with_timeout};
use super::crd::{ConditionReason, PoolSpec};
use super::plan::{self, DatabaseState, PendingMigration, Revision, RolloutResults, gate_key};
use super::resources::Owner;
use crate::model::Timestamp;
use crate::model::fleet::{StageQuery, StageResults};
use crate::store::Store;
use crate::{DatabaseConfig, Error, Result};

/// An older snapshot is no ground for a decision.
const FRESH_FOR: Duration = Duration::from_secs(3);
const RETENTION_INTERVAL: Duration = Duration::from_secs(10);

/// The databases that some pool uses. One is closed when the last of its pools lets go.
#[derive(Default)]
pub(crate) struct Databases(Mutex<HashMap<DatabaseConfig, Weak<SharedDatabase>>>);

struct SharedDatabase {
    address: DatabaseConfig,
    polls: watch::Receiver<Option<PollResult>>,
    hurry: Arc<Notify>,
    migrator: Migrator,
    _poller: AbortOnDropHandle<()>,
}

impl Databases {
    pub fn connect(&self, address: &DatabaseConfig) -> Connection {
        let mut open = self.0.lock();
        open.retain(|_, shared| shared.strong_count() > 0);
        let shared = open
            .get(address)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let (sender, polls) = watch::channel(None);
                let hurry = Arc::new(Notify::new());
                let task = tokio::spawn(poller::run(address.clone(), sender, hurry.clone()));
                Arc::new(SharedDatabase {
                    address: address.clone(),
                    polls,
                    hurry,
                    migrator: Migrator::default(),
                    _poller: AbortOnDropHandle::new(task),
                })
            });
        open.insert(address.clone(), Arc::downgrade(&shared));
        Connection {
            polls: shared.polls.clone(),
            shared,
            wrote_at: Instant::now(),
            retention: None,
        }
    }
}

/// One pool's use of its database.
pub(crate) struct Connection {
    shared: Arc<SharedDatabase>,
    polls: watch::Receiver<Option<PollResult>>,
    wrote_at: Instant,
    retention: Option<RetentionCheck>,
}

struct RetentionCheck {
    at: Instant,
    is_due: bool,
}

/// What the database says of one pool.
pub(crate) struct Reading {
    found: Contents,
    pub rollout_results: Option<RolloutResults>,
    pub stage_results: Option<(StageQuery, StageResults)>,
    pub retention_due: bool,
    pub migration: Option<PendingMigration>,
}

impl Reading {
    pub fn database(&self) -> DatabaseState<'_> {
        match &self.found {
            Contents::Tables(tables) => match &tables.snapshot {
                Some(snapshot) => DatabaseState::Known(snapshot),
                None => DatabaseState::Outdated {
                    installation: tables.installation,
                },
            },
            Contents::NoTables => DatabaseState::Empty,
            Contents::Failure(cause) => {
                DatabaseState::Unknown(ConditionReason::DatabaseUnreachable.because(cause))
            }
        }
    }
}

impl Connection {
    pub fn address(&self) -> &DatabaseConfig {
        &self.shared.address
    }

    pub fn is_failing(&self) -> bool {
        matches!(
            *self.polls.borrow(),
            Some(PollResult {
                found: Contents::Failure(_),
                ..
            })
        )
    }

    /// Waits for a snapshot that `read` has not given yet.
    pub async fn changed(&mut self) {
        self.polls
            .changed()
            .await
            .expect("the poller lives as long as its connections");
    }

    /// Waits for a snapshot that is fresh and shows this pool's last write, or for a failure.
    pub async fn read(
        &mut self,
        owner: &Owner,
        spec: &PoolSpec,
        revisions: &[Revision],
    ) -> Reading {
        let wrote_at = self.wrote_at;
        let asked = Instant::now();
        let is_usable = |poll: &PollResult| {
            matches!(poll.found, Contents::Failure(_))
                || poll.begun >= wrote_at && asked.saturating_duration_since(poll.begun) < FRESH_FOR
        };
        let poll = self
            .polls
            .wait_for(|poll| poll.as_ref().is_some_and(is_usable))
            .await
            .ok()
            .and_then(|poll| poll.clone());
        let found = poll
            .expect("the poller lives as long as its connections")
            .found;
        let mut reading = Reading {
            found,
            rollout_results: None,
            stage_results: None,
            retention_due: false,
            migration: None,
        };
        let Contents::Tables(tables) = &mut reading.found else {
            return reading;
        };
        if tables.is_outdated {
            reading.migration = Some(self.shared.migrator.progress());
        }
        if tables.snapshot.is_some() {
            let store = &tables.store;
            let details = async {
                reading.rollout_results = rollout_results(store, owner, spec, revisions).await?;
                if let Some(query) = plan::stage_query(revisions) {
                    let results = store.stage_results(&owner.key(), &query).await?;
                    reading.stage_results = Some((query, results));
                }
                reading.retention_due =
                    self.retention_is_due(store, owner, spec, revisions).await?;
                Ok(())
            };
            match with_timeout(details).await {
                Ok(()) => {}
                Err(Error::NotMigrated) if tables.is_outdated => tables.snapshot = None,
                Err(error) => reading.found = Contents::Failure(error.to_string()),
            }
        }
        reading
    }

    /// Starts to bring the schema up to date, unless that is under way. It does not wait.
    pub fn start_migration(&self) {
        self.shared.migrator.start(self.address());
    }

    /// Only a pool that may have no pods needs to know.
    async fn retention_is_due(
        &mut self,
        store: &Store,
        owner: &Owner,
        spec: &PoolSpec,
        revisions: &[Revision],
    ) -> Result<bool> {
        let current = plan::current(revisions).map(|index| &revisions[index]);
        let Some(retention) = current.and_then(|current| current.profile.retention.as_ref()) else {
            return Ok(false);
        };
        if spec.autoscaling.is_none() || spec.min_pods() > 0 {
            return Ok(false);
        }
        if let Some(last) = &self.retention
            && !last.is_due
            && last.at.elapsed() < RETENTION_INTERVAL
        {
            return Ok(false);
        }
        let at = Instant::now();
        let is_due = store.retention_is_due(&owner.key(), retention).await?;
        self.retention = Some(RetentionCheck { at, is_due });
        Ok(is_due)
    }

    /// Makes a change, and has the next `read` wait until it shows.
    pub async fn write<T, F: Future<Output = Result<T>>>(
        &mut self,
        change: impl FnOnce(Store) -> F,
    ) -> Result<T> {
        let found = self.polls.borrow().as_ref().map(|poll| poll.found.clone());
        let Some(Contents::Tables(Tables { store, .. })) = found else {
            return Err(Error::unsuccessful(
                "the database was lost since it was read",
            ));
        };
        let outcome = with_timeout(change(store)).await;
        self.wrote_at = Instant::now();
        self.shared.hurry.notify_one();
        outcome
    }
}

async fn rollout_results(
    store: &Store,
    owner: &Owner,
    spec: &PoolSpec,
    revisions: &[Revision],
) -> Result<Option<RolloutResults>> {
    let Some(wanted) = plan::wanted(revisions).map(|index| &revisions[index]) else {
        return Ok(None);
    };
    let Some(rollout) = &wanted.state.rollout else {
        return Ok(None);
    };
    let gate = spec.rollout.gate.as_ref();
    let results = store
        .candidate_results(
            &owner.key(),
            &wanted.name,
            Timestamp(rollout.started_at),
            gate.map(|gate| gate.workflow.as_str()),
            &gate_key(&owner.uid, wanted),
        )
        .await?;
    Ok(Some(RolloutResults {
        sequence: wanted.state.sequence,
        results,
    }))
}
