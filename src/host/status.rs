//! Whether a host is running, what it has done, and why it has failed if it has.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::SetOnce;
use tokio::time::Instant;

use crate::model::HostStats;

pub(super) struct Status {
    started: Instant,
    has_stopped: AtomicBool,
    executions: AtomicU64,
    ticks: AtomicU64,
    failure: SetOnce<String>,
}

impl Status {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            has_stopped: false.into(),
            executions: 0.into(),
            ticks: 0.into(),
            failure: SetOnce::new(),
        }
    }

    pub fn count_execution(&self) {
        self.executions.fetch_add(1, Relaxed);
    }

    pub fn count_tick(&self) {
        self.ticks.fetch_add(1, Relaxed);
    }

    pub fn mark_stopped(&self) {
        self.has_stopped.store(true, Relaxed);
    }

    /// Notes that the host cannot go on. The first reason is kept.
    pub fn fail(&self, why: String) {
        let _ = self.failure.set(why);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.initialized()
    }

    pub async fn failure(&self) -> &str {
        self.failure.wait().await
    }

    pub fn add_to(&self, stats: HostStats) -> HostStats {
        let is_running = !self.has_stopped.load(Relaxed);
        HostStats {
            jobs_processed: self.executions.load(Relaxed),
            orchestration_ticks: self.ticks.load(Relaxed),
            is_running,
            uptime_ms: if is_running {
                self.started.elapsed().as_millis() as u64
            } else {
                0
            },
            ..stats
        }
    }
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
