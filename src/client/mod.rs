//! The [`Client`], and what its calls take and return. The CLI, the HTTP API and the console all go
//! through it.

mod artifacts;
#[cfg(feature = "cli")]
mod bounded_list;
#[cfg(feature = "cli")]
mod cancellation;
mod control;
mod create;
mod delete;
mod filter;
mod inspect;
#[cfg(feature = "cli")]
mod label;
mod messages;
mod new_run;
#[cfg(feature = "cli")]
mod redrive;
mod search;
#[cfg(feature = "cli")]
mod terms;
#[cfg(feature = "cli")]
pub(crate) mod tree;
#[cfg(feature = "cli")]
pub(crate) mod views;
mod wait;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;

pub use control::{Misfit, MoveReport, Purge, RunSelection};
pub use create::Created;
pub use filter::RunFilter;
pub use messages::{Message, Sent};
pub use new_run::{ManyInputs, NewRun, OneInput};
use parking_lot::Mutex;
#[cfg(feature = "cli")]
pub(crate) use {
    artifacts::ArtifactChoice,
    bounded_list::BoundedList,
    cancellation::Cancellation,
    inspect::LOG_KINDS,
    label::{Label, collect_labels},
    terms::{Moment, SearchTerms},
};

pub use crate::model::{
    Children, DeadLetter, Entry, EventBacklog, HostInfo, JournalEntry, MessageInfo, RedriveFrom,
    Step, StepKind, VersionInfo, WorkflowInfo,
};
pub use crate::store::outbox::EventFilter;

use crate::blob::{BlobStore, Blobs};
use crate::model::Definition;
use crate::store::Store;
use crate::{DatabaseConfig, Result};

const MAX_CONNECTIONS: usize = 8;

/// Creates, watches and steers runs. It needs no workflow code. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    shared: Arc<ClientState>,
}

/// What the clones of a client share.
#[derive(Default)]
struct ClientState {
    /// The definitions that each workflow's runs lately got, which its next inputs are checked
    /// against first.
    routed: Mutex<HashMap<String, Vec<Arc<Definition>>>>,
    waits: watcher::Waits,
}

impl Client {
    /// Connects to a database, given as a URL or a [`DatabaseConfig`].
    pub async fn connect(database: impl Into<DatabaseConfig>) -> Result<Self> {
        Ok(Self::on(
            Store::connect(&database.into(), MAX_CONNECTIONS).await?,
        ))
    }

    /// Like [`connect`](Self::connect), but the first call makes the first connection.
    pub fn connect_lazy(database: impl Into<DatabaseConfig>) -> Result<Self> {
        Ok(Self::on(Store::lazy(&database.into(), MAX_CONNECTIONS)?))
    }

    fn on(store: Store) -> Self {
        Self {
            blobs: Blobs::new(store.clone(), None),
            store,
            shared: Arc::default(),
        }
    }

    /// Keeps large payloads and artifacts in `blobs` instead of PostgreSQL.
    pub fn with_blob_store(self, blobs: impl BlobStore) -> Self {
        self.with_shared_blob_store(Arc::new(blobs))
    }

    pub(crate) fn with_shared_blob_store(self, blobs: Arc<dyn BlobStore>) -> Self {
        Self {
            blobs: Blobs::new(self.store.clone(), Some(blobs)),
            ..self
        }
    }

    /// Creates or updates the schema, and says how many migrations that took. Hosts do this when
    /// they start.
    pub async fn migrate(&self) -> Result<usize> {
        self.store.migrate().await
    }

    /// Tells the hosts of this client's last changes. Without it, a program that exits at once
    /// leaves them to the next poll.
    pub async fn flush(&self) {
        self.store.send_notices().await;
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("schema", &self.store.schema())
            .finish_non_exhaustive()
    }
}
