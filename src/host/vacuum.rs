//! Vacuums the hot tables once this host has left enough dead rows in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::state::HostState;

/// How many dead rows are worth a vacuum.
const DEAD_ROWS: usize = 4000;

#[derive(Default)]
pub(super) struct Handle {
    wake: Notify,
    dead_rows: AtomicUsize,
}

impl Handle {
    pub fn add_dead_rows(&self, rows: usize) {
        if self.dead_rows.fetch_add(rows, Relaxed) >= DEAD_ROWS {
            self.wake.notify_one();
        }
    }
}

pub(super) async fn run(state: Arc<HostState>) {
    if let Ok(false) = state.store().may_vacuum().await {
        tracing::warn!(
            "this database role may not vacuum hostpool's tables, so a busy worker will slow down \
             between autovacuums: make it their owner, or from PostgreSQL 17 on grant it MAINTAIN"
        );
    }
    loop {
        state.vacuum.wake.notified().await;
        if state.vacuum.dead_rows.swap(0, Relaxed) == 0 {
            continue;
        }
        let started = Instant::now();
        if let Err(error) = state.store().vacuum_queues().await {
            state.log_failure("vacuum", &error);
        }
        // However large the tables are, this takes a twentieth of one connection's time at most.
        sleep(started.elapsed() * 20).await;
    }
}
