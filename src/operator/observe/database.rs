//! Reads each database once a second over one connection, however many pools share it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::model::Timestamp;
use crate::model::fleet::Snapshot;
use crate::operator::crd::{ConditionReason, PoolSpec};
use crate::operator::plan::{self, DatabaseState, Revision, RolloutResults, gate_key};
use crate::operator::resources::Owner;
use crate::store::Store;
use crate::{DatabaseConfig, Error, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two snapshots, however many pools ask for one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// An older snapshot is no ground for a decision.
const FRESH_FOR: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Where the counts of each second stop. Larger ones are taken in full at the longer interval.
const COUNT_LIMIT: u32 = 1000;
const FULL_COUNT_INTERVAL: Duration = Duration::from_secs(15);
const RETENTION_INTERVAL: Duration = Duration::from_secs(10);

/// The databases that some pool uses. One is closed when the last of its pools lets go.
#[derive(Default)]
pub(crate) struct Databases(Mutex<HashMap<DatabaseConfig, Weak<SharedDatabase>>>);

struct SharedDatabase {
    address: DatabaseConfig,
    polls: watch::Receiver<Option<PollResult>>,
    hurry: Arc<Notify>,
    _poller: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct PollResult {
    begun: Instant,
    found: Contents,
}

#[derive(Clone)]
enum Contents {
    Tables(Store, Arc<Snapshot>),
    NoTables,
    Failure(String),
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
                let poller = Poller {
                    address: address.clone(),
                    store: None,
                    full_count: None,
                };
                let task = tokio::spawn(poller.run(sender, hurry.clone()));
                Arc::new(SharedDatabase {
                    address: address.clone(),
                    polls,
                    hurry,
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

struct Poller {
    address: DatabaseConfig,
    store: Option<Store>,
    full_count: Option<FullCount>,
}

/// A snapshot whose counts had no limit.
struct FullCount {
    taken: Instant,
    snapshot: Snapshot,
}

impl Poller {
    async fn run(mut self, polls: watch::Sender<Option<PollResult>>, hurry: Arc<Notify>) {
        loop {
            let begun = Instant::now();
            let mut outcome = Box::pin(self.poll()).await;
            // A connection that the server closed while it lay idle is no outage.
            if matches!(outcome, Err(Error::Database(_))) {
                outcome = Box::pin(self.poll()).await;
            }
            let found = match outcome {
                Ok(found) => found,
                Err(Error::NotMigrated) => Contents::NoTables,
                Err(error) => Contents::Failure(error.to_string()),
            };
            polls.send_replace(Some(PollResult { begun, found }));
            tokio::time::sleep(SHORTEST_INTERVAL).await;
            let _ = tokio::time::timeout_at((begun + POLL_INTERVAL).into(), hurry.notified()).await;
        }
    }

    async fn poll(&mut self) -> Result<Contents> {
        let store = match &self.store {
            Some(store) => store.clone(),
            None => self.store.insert(Store::lazy(&self.address, 1)?).clone(),
        };
        let mut snapshot = with_timeout(store.fleet_snapshot(Some(COUNT_LIMIT))).await?;
        let is_stale = |full: &FullCount| full.taken.elapsed() >= FULL_COUNT_INTERVAL;
        if !snapshot.reaches(COUNT_LIMIT) {
            self.full_count = None;
        } else if self.full_count.as_ref().is_none_or(is_stale) {
            let taken = Instant::now();
            let counted = with_timeout(store.fleet_snapshot(None)).await;
            // If counting everything takes too long, the limited counts will do.
            let snapshot = counted.unwrap_or_else(|_| snapshot.clone());
            self.full_count = Some(FullCount { taken, snapshot });
        }
        if let Some(full) = &self.full_count {
            snapshot.complete_from(&full.snapshot, COUNT_LIMIT);
        }
        Ok(Contents::Tables(store, Arc::new(snapshot)))
    }
}

async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, call)
        .await
        .unwrap_or(Err(Error::Timeout(TIMEOUT)))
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
    pub retention_due: bool,
}

impl Reading {
    pub fn database(&self) -> DatabaseState<'_> {
        match &self.found {
            Contents::Tables(_, snapshot) => DatabaseState::Known(snapshot),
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
            retention_due: false,
        };
        if let Contents::Tables(store, _) = reading.found.clone() {
            let details = async {
                reading.rollout_results = rollout_results(&store, owner, spec, revisions).await?;
                reading.retention_due = self
                    .retention_is_due(&store, owner, spec, revisions)
                    .await?;
                Ok(())
            };
            if let Err(error) = with_timeout(details).await {
                reading.found = Contents::Failure(error.to_string());
            }
        }
        reading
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
        let Some(Contents::Tables(store, _)) = found else {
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
