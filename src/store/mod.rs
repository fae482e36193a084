//! The only SQL. Long statements are in `sql/`, named noun first.

// First, because the others use its macros.
#[macro_use]
mod statement;

#[cfg(feature = "cli")]
mod activity;
mod admission;
mod apply;
pub(crate) mod arrivals;
mod blobs;
pub(crate) mod children;
mod columns;
mod commit;
mod config;
mod connection;
pub(crate) mod create;
mod definitions;
#[cfg(feature = "operator")]
pub(crate) mod fleet;
pub(crate) mod hosts;
mod interventions;
mod job_row;
pub(crate) mod jobs;
mod lock;
pub(crate) mod messages;
mod migrate;
pub(crate) mod moves;
mod notice;
pub(crate) mod outbox;
pub(crate) mod overview;
pub(crate) mod payloads;
mod purge;
mod reopen;
pub(crate) mod runs;
pub(crate) mod search;
pub(crate) mod signals;
#[cfg(feature = "cli")]
mod sizes;
pub(crate) mod steps;
mod tend;
mod testing;
#[cfg(feature = "cli")]
mod tree;
pub(crate) mod upkeep;

use std::{collections::HashMap, sync::Arc, time::Instant};

pub(crate) use commit::Committed;
pub use config::DatabaseConfig;
pub(crate) use connection::{Session, past_contention};
pub(crate) use interventions::JobKey;
pub(crate) use notice::{Channel, Listener, Notice, Subscription};
use parking_lot::{Mutex, RwLock};

use crate::Result;
use crate::model::{Definition, DefinitionId, Timestamp};

/// A handle on one hostpool schema. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    pool: connection::Pool,
    notices: notice::Notices,
    /// A definition's structure never changes, so it is read once.
    definitions: RwLock<HashMap<DefinitionId, Arc<Definition>>>,
    /// The database's time when it was last read.
    clock: Mutex<(Timestamp, Instant)>,
}

impl Store {
    /// Makes a store and its first connection.
    pub async fn connect(config: &DatabaseConfig, max_connections: usize) -> Result<Self> {
        let store = Self::lazy(config, max_connections)?;
        store.session().await?.commit().await?;
        Ok(store)
    }

    /// Makes a store that connects when it is first used.
    pub fn lazy(config: &DatabaseConfig, max_connections: usize) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            pool: connection::pool(config, max_connections)?,
            notices: notice::Notices::new(),
            definitions: RwLock::default(),
            clock: Mutex::new((Timestamp::now(), Instant::now())),
        })))
    }

    /// The database's time, carried forward from the last claim, peek or lock on the monotonic
    /// clock.
    pub fn now(&self) -> Timestamp {
        let (then, at) = *self.0.clock.lock();
        then + at.elapsed()
    }

    fn set_clock(&self, now: Timestamp) {
        *self.0.clock.lock() = (now, Instant::now());
    }

    pub fn schema(&self) -> &str {
        &self.0.pool.manager().schema
    }
}
