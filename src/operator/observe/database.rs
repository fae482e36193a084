//! Reads each database once a second over one connection, however many pools share it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::model::Timestamp;
use crate::operator::crd::{PoolSpec, Reason};
use crate::operator::plan::{self, Database, Revision, gate_key};
use crate::operator::resources::Owner;
use crate::store::Store;
use crate::store::fleet::{Snapshot, Trial};
use crate::{DatabaseConfig, Error, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two snapshots, however many pools ask for one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// An older snapshot is no ground for a decision.
const FRESH_FOR: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Where the counts of each second stop. Larger ones are taken in full at the longer interval.
const COUNT_LIMIT: u32 = 1000;
const CENSUS_INTERVAL: Duration = Duration::from_secs(15);
const RETENTION_INTERVAL: Duration = Duration::from_secs(10);

/// The databases that some pool uses. One is closed when the last of its pools lets go.
#[derive(Default)]
pub(crate) struct Databases(Mutex<HashMap<DatabaseConfig, Weak<Shared>>>);

struct Shared {
    address: DatabaseConfig,
    polls: watch::Receiver<Option<Poll>>,
    hurry: Arc<Notify>,
    _poller: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Poll {
    begun: Instant,
    found: Found,
}

#[derive(Clone)]
enum Found {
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
                    census: None,
                };
                let task = tokio::spawn(poller.run(sender, hurry.clone()));
                Arc::new(Shared {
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
    census: Option<(Instant, Snapshot)>,
}

impl Poller {
    async fn run(mut self, polls: watch::Sender<Option<Poll>>, hurry: Arc<Notify>) {
        loop {
            let begun = Instant::now();
            let mut outcome = Box::pin(self.poll()).await;
            // A connection that the server closed while it lay idle is no outage.
            if matches!(outcome, Err(Error::Database(_))) {
                outcome = Box::pin(self.poll()).await;
            }
            let found = match outcome {
                Ok(found) => found,
                Err(Error::NotMigrated) => Found::NoTables,
                Err(error) => Found::Failure(error.to_string()),
            };
            polls.send_replace(Some(Poll { begun, found }));
            tokio::time::sleep(SHORTEST_INTERVAL).await;
            let _ = tokio::time::timeout_at((begun + POLL_INTERVAL).into(), hurry.notified()).await;
        }
    }

    async fn poll(&mut self) -> Result<Found> {
        let store = match &self.store {
            Some(store) => store.clone(),
            None => self.store.insert(Store::lazy(&self.address, 1)?).clone(),
        };
        let mut snapshot = bounded(store.fleet_snapshot(Some(COUNT_LIMIT))).await?;
        if !snapshot.reaches(COUNT_LIMIT) {
            self.census = None;
        } else if self
            .census
            .as_ref()
            .is_none_or(|(at, _)| at.elapsed() >= CENSUS_INTERVAL)
        {
            // If counting everything takes too long, the bounded counts will do.
            self.census = Some((
                Instant::now(),
                bounded(store.fleet_snapshot(None))
                    .await
                    .unwrap_or_else(|_| snapshot.clone()),
            ));
        }
        if let Some((_, census)) = &self.census {
            snapshot.complete_from(census, COUNT_LIMIT);
        }
        Ok(Found::Tables(store, Arc::new(snapshot)))
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, call)
        .await
        .unwrap_or(Err(Error::Timeout(TIMEOUT)))
}

/// One pool's use of its database.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    polls: watch::Receiver<Option<Poll>>,
    wrote_at: Instant,
    /// When retention was last looked at, and whether it was due.
    retention: Option<(Instant, bool)>,
}

/// What the database says of one pool.
pub(crate) struct Reading {
    found: Found,
    pub trial: Option<(u64, Trial)>,
    pub retention_due: bool,
}

impl Reading {
    pub fn database(&self) -> Database<'_> {
        match &self.found {
            Found::Tables(_, snapshot) => Database::Known(snapshot),
            Found::NoTables => Database::Empty,
            Found::Failure(cause) => Database::Unknown(Reason::DatabaseUnreachable.because(cause)),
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
            Some(Poll {
                found: Found::Failure(_),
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
        let (wrote_at, asked) = (self.wrote_at, Instant::now());
        let is_usable = |poll: &Poll| {
            matches!(poll.found, Found::Failure(_))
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
            trial: None,
            retention_due: false,
        };
        if let Found::Tables(store, _) = &reading.found {
            match bounded(self.details(store, owner, spec, revisions)).await {
                Ok(details) => (reading.trial, reading.retention_due) = details,
                Err(error) => reading.found = Found::Failure(error.to_string()),
            }
        }
        reading
    }

    /// What only a pool in a rollout, or one that may have no pods, needs to know.
    async fn details(
        &mut self,
        store: &Store,
        owner: &Owner,
        spec: &PoolSpec,
        revisions: &[Revision],
    ) -> Result<(Option<(u64, Trial)>, bool)> {
        let pool = owner.key();
        let mut trial = None;
        if let Some(wanted) = plan::wanted(revisions).map(|index| &revisions[index])
            && let Some(rollout) = &wanted.state.rollout
        {
            let gate = spec
                .rollout
                .gate
                .as_ref()
                .map(|gate| gate.workflow.as_str());
            let found = store
                .trial(
                    &pool,
                    &wanted.name,
                    Timestamp(rollout.started_at),
                    gate,
                    &gate_key(&owner.uid, wanted),
                )
                .await?;
            trial = Some((wanted.state.sequence, found));
        }

        let current = plan::current(revisions).map(|index| &revisions[index]);
        let sleeps = spec
            .autoscaling
            .as_ref()
            .is_some_and(|scaling| scaling.min_replicas == 0);
        match current
            .and_then(|current| current.profile.retention.as_ref())
            .filter(|_| sleeps)
        {
            None => self.retention = None,
            Some(_)
                if self
                    .retention
                    .is_some_and(|(at, due)| !due && at.elapsed() < RETENTION_INTERVAL) => {}
            Some(retention) => {
                self.retention = Some((
                    Instant::now(),
                    store.retention_is_due(&pool, retention).await?,
                ))
            }
        }
        Ok((trial, self.retention.is_some_and(|(_, due)| due)))
    }

    /// Makes a change, and has the next `read` wait until it shows.
    pub async fn write<T, F: Future<Output = Result<T>>>(
        &mut self,
        change: impl FnOnce(Store) -> F,
    ) -> Result<T> {
        let found = self.polls.borrow().as_ref().map(|poll| poll.found.clone());
        let Some(Found::Tables(store, _)) = found else {
            return Err(Error::unsuccessful(
                "the database was lost since it was read",
            ));
        };
        let outcome = bounded(change(store)).await;
        self.wrote_at = Instant::now();
        self.shared.hurry.notify_one();
        outcome
    }
}
