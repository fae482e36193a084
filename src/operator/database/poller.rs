//! Reads a database once a second over one connection, and tends children while no worker does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use uuid::Uuid;

use crate::model::fleet::Snapshot;
use crate::store::Store;
use crate::store::fleet::SchemaState;
use crate::{DatabaseConfig, Error, Result};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two snapshots, however many pools ask for one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Where the counts of each second stop. Larger ones are taken in full at the longer interval.
const COUNT_LIMIT: u32 = 1000;
const FULL_COUNT_INTERVAL: Duration = Duration::from_secs(15);
/// How long children may be tended between two snapshots.
const TENDING_TIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct PollResult {
    pub begun: Instant,
    pub found: Contents,
}

#[derive(Clone)]
pub(super) enum Contents {
    Tables(Tables),
    NoTables,
    Failure(String),
}

#[derive(Clone)]
pub(super) struct Tables {
    pub store: Store,
    pub installation: Uuid,
    /// The schema lacks some migration.
    pub is_outdated: bool,
    /// `None` if it lacks one that a snapshot needs.
    pub snapshot: Option<Arc<Snapshot>>,
}

/// Polls for ever. `hurry` brings the next poll forward.
pub(super) async fn run(
    address: DatabaseConfig,
    polls: watch::Sender<Option<PollResult>>,
    hurry: Arc<Notify>,
) {
    let mut poller = Poller {
        address,
        store: None,
        full_count: None,
        oldest_child_news: None,
    };
    loop {
        let begun = Instant::now();
        let mut outcome = Box::pin(poller.poll()).await;
        // A connection that the server closed while it lay idle is no outage.
        if matches!(outcome, Err(Error::Database(_))) {
            outcome = Box::pin(poller.poll()).await;
        }
        let found = outcome.unwrap_or_else(|error| Contents::Failure(error.to_string()));
        polls.send_replace(Some(PollResult {
            begun,
            found: found.clone(),
        }));
        if let Contents::Tables(tables) = found
            && let Err(error) = Box::pin(poller.tend_children(&tables)).await
        {
            tracing::warn!("cannot pass the ends of child runs on to their parents: {error}");
        }
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        let _ = tokio::time::timeout_at((begun + POLL_INTERVAL).into(), hurry.notified()).await;
    }
}

struct Poller {
    address: DatabaseConfig,
    store: Option<Store>,
    full_count: Option<FullCount>,
    /// As of the last snapshot.
    oldest_child_news: Option<i64>,
}

/// A snapshot whose counts had no limit.
struct FullCount {
    taken: Instant,
    snapshot: Snapshot,
}

impl Poller {
    async fn poll(&mut self) -> Result<Contents> {
        let store = match &self.store {
            Some(store) => store.clone(),
            None => self.store.insert(Store::lazy(&self.address, 1)?).clone(),
        };
        let is_outdated = match with_timeout(store.schema_state()).await? {
            SchemaState::Absent => return Ok(Contents::NoTables),
            SchemaState::Behind => true,
            SchemaState::Current => false,
        };
        // Most migrations leave the snapshot working, and pools go on while they are applied.
        let snapshot = match self.snapshot(&store).await {
            Ok(snapshot) => Some(Arc::new(snapshot)),
            Err(Error::NotMigrated) if is_outdated => None,
            Err(error) => return Err(error),
        };
        let installation = match &snapshot {
            Some(snapshot) => snapshot.installation,
            None => with_timeout(store.installation()).await?,
        };
        Ok(Contents::Tables(Tables {
            store,
            installation,
            is_outdated,
            snapshot,
        }))
    }

    /// Acts on news of children that no worker has taken since the last snapshot, as when every pool
    /// is at zero. That makes jobs due, for which pools wake.
    async fn tend_children(&mut self, tables: &Tables) -> Result<()> {
        let oldest = tables.snapshot.as_ref().and_then(|it| it.oldest_child_news);
        let before = std::mem::replace(&mut self.oldest_child_news, oldest);
        if oldest.is_none() || oldest != before || tables.is_outdated {
            return Ok(());
        }
        with_timeout(tables.store.tend_children(TENDING_TIME)).await
    }

    async fn snapshot(&mut self, store: &Store) -> Result<Snapshot> {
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
        Ok(snapshot)
    }
}

pub(super) async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, call)
        .await
        .unwrap_or(Err(Error::Timeout(TIMEOUT)))
}
