//! Brings a schema up to date. It has a task and connections of its own, because building an index
//! may take hours, and no pool may wait for that.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::model::Backoff;
use crate::operator::crd::{ConditionReason, Explanation};
use crate::operator::plan::PendingMigration;
use crate::store::Store;
use crate::{DatabaseConfig, Error};

/// One holds the turn to migrate, while the other builds an index.
const CONNECTIONS: usize = 2;
const PAUSES: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(30));

#[derive(Default)]
pub(super) struct Migrator(Mutex<Option<MigrationTask>>);

struct MigrationTask {
    progress: Arc<Mutex<PendingMigration>>,
    handle: AbortOnDropHandle<()>,
}

impl Migrator {
    pub fn start(&self, address: &DatabaseConfig) {
        let mut task = self.0.lock();
        if task.as_ref().is_some_and(|task| !task.handle.is_finished()) {
            return;
        }
        let progress = Arc::new(Mutex::new(just_begun()));
        let handle = tokio::spawn(migrate(address.clone(), progress.clone()).in_current_span());
        *task = Some(MigrationTask {
            progress,
            handle: AbortOnDropHandle::new(handle),
        });
    }

    pub fn progress(&self) -> PendingMigration {
        match &*self.0.lock() {
            Some(task) if !task.handle.is_finished() => task.progress.lock().clone(),
            _ => just_begun(),
        }
    }
}

fn just_begun() -> PendingMigration {
    PendingMigration {
        since: Utc::now(),
        failure: None,
    }
}

/// Tries until the schema is up to date, whoever made it so.
async fn migrate(address: DatabaseConfig, progress: Arc<Mutex<PendingMigration>>) {
    for tries in 1.. {
        let attempt = async { Store::lazy(&address, CONNECTIONS)?.migrate().await };
        match attempt.await {
            Ok(applied) => {
                tracing::info!(applied, "schema {} is up to date", address.schema);
                return;
            }
            Err(error) => {
                tracing::warn!("cannot migrate schema {}: {error}", address.schema);
                if !error.is_transient() {
                    progress.lock().failure = Some(explain(&error));
                }
            }
        }
        tokio::time::sleep(PAUSES.after(tries)).await;
    }
}

fn explain(error: &Error) -> Explanation {
    match error {
        Error::MigrationDenied(_) => ConditionReason::MigrationDenied.because(format!(
            "the operator may not update the database: {error}, \
             or deploy a worker of this release that has that role"
        )),
        _ => ConditionReason::MigrationFailed.because(error),
    }
}
