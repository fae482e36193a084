//! What a host's loops share.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{claims::Claims, metrics::Metrics};
use crate::model::job::{LeaseTerms, Queue};
use crate::model::{DefinitionId, HostOptions, HostStats, SinkHealth, Timestamp};
use crate::store::hosts::{Fleet, Identity, Tally};
use crate::store::jobs::Scope;
use crate::store::{Listener, Store};
use crate::{Client, Error, EventSink, Workflow};

/// What stays the same from one start to the next.
pub(super) struct Setup {
    pub client: Arc<Client>,
    pub options: HostOptions,
    pub identity: Identity,
    pub worker_id: Arc<str>,
    pub terms: LeaseTerms,
    pub served: Vec<Workflow>,
    /// The ids of those, each once.
    pub workflows: Vec<String>,
    pub serves_all: bool,
    pub sink: Option<Arc<dyn EventSink>>,
    pub metrics: Metrics,
    pub output_budget: crate::memory::Budget,
}

impl Setup {
    pub fn initial_stats(&self) -> HostStats {
        let event_sink = SinkHealth {
            since: self.identity.process_started_at.micros() / 1000,
            ..SinkHealth::default()
        };
        HostStats {
            worker_id: self.identity.worker_id.clone(),
            slots: self.options.concurrency(),
            event_sink,
            ..HostStats::default()
        }
    }
}

/// What the host last learned from the database.
pub(super) struct View {
    pub scope: Arc<Scope>,
    /// For each definition that it registered, the index of its code in [`Setup::served`].
    pub code: HashMap<DefinitionId, usize>,
    pub fleet: Fleet,
    /// The queues that its revision may take from.
    pub queues: Vec<Queue>,
    /// No ready job has a higher priority. `None` means that there is no backlog.
    pub top_priority: Option<i16>,
    /// The workflows with runs that wait to be admitted.
    pub holding: Vec<String>,
}

/// Wakes each loop early.
#[derive(Default)]
pub(super) struct Bells {
    pub dispatch: Notify,
    pub heartbeat: Notify,
    pub timers: Notify,
    pub admit: Notify,
    pub presence: Notify,
    pub flush: Notify,
    pub vacuum: Notify,
}

/// One run of a host, from a start to its stop.
pub(super) struct HostState {
    pub setup: Arc<Setup>,
    pub identity: Identity,
    pub view: RwLock<View>,
    pub bells: Bells,
    pub listener: Mutex<Option<Listener>>,
    /// Cancelled when no more work is to be taken.
    pub stopping: CancellationToken,
    pub stopped: AtomicBool,

    pub claims: Mutex<Claims>,
    /// Tokens that may hold jobs without the host knowing it, each with when that doubt arose.
    pub doubtful: Mutex<Vec<(Range<i64>, Instant)>>,
    /// A claim might find a job.
    pub may_have_jobs: AtomicBool,
    /// When to peek, beside every poll interval.
    pub peeks: Mutex<BTreeSet<Instant>>,
    pub next_timer: Mutex<Option<Timestamp>>,

    pub started: Instant,
    pub looped_at: Mutex<Instant>,
    pub jobs_processed: AtomicU64,
    pub ticks: AtomicU64,
    /// Rows of the hot tables that this host has left dead since its last vacuum.
    pub churn: AtomicU64,
    pub tallies: Mutex<HashMap<DefinitionId, Tally>>,
    pub sink_health: Mutex<SinkHealth>,
    /// When a database error was last logged.
    complained_at: Mutex<Option<Instant>>,
}

/// How many dead rows are worth a vacuum.
const CHURN_PER_VACUUM: u64 = 4000;

impl HostState {
    pub fn new(setup: Arc<Setup>) -> Self {
        let identity = Identity {
            id: uuid::Uuid::now_v7(),
            ..setup.identity.clone()
        };
        let scope = Arc::new(Scope {
            host_id: identity.id,
            definitions: vec![],
            revision_id: None,
        });
        Self {
            view: RwLock::new(View {
                scope,
                code: HashMap::new(),
                fleet: Fleet::default(),
                queues: vec![],
                top_priority: None,
                holding: vec![],
            }),
            bells: Bells::default(),
            listener: Mutex::default(),
            stopping: CancellationToken::new(),
            stopped: false.into(),
            claims: Mutex::default(),
            doubtful: Mutex::default(),
            may_have_jobs: false.into(),
            peeks: Mutex::default(),
            next_timer: Mutex::default(),
            started: Instant::now(),
            looped_at: Instant::now().into(),
            jobs_processed: 0.into(),
            ticks: 0.into(),
            churn: 0.into(),
            tallies: Mutex::default(),
            sink_health: setup.initial_stats().event_sink.into(),
            complained_at: Mutex::default(),
            identity,
            setup,
        }
    }

    pub fn store(&self) -> &Store {
        &self.setup.client.store
    }

    pub fn options(&self) -> &HostOptions {
        &self.setup.options
    }

    pub fn scope(&self) -> Arc<Scope> {
        self.view.read().scope.clone()
    }

    pub fn is_listening(&self) -> bool {
        self.listener
            .lock()
            .as_ref()
            .is_some_and(Listener::is_connected)
    }

    pub fn stats(&self) -> HostStats {
        HostStats {
            jobs_processed: self.jobs_processed.load(Relaxed),
            orchestration_ticks: self.ticks.load(Relaxed),
            is_running: !self.stopped.load(Relaxed),
            uptime_ms: if self.stopped.load(Relaxed) {
                0
            } else {
                self.started.elapsed().as_millis() as u64
            },
            running_jobs: self
                .options()
                .concurrency()
                .min(self.claims.lock().len() as u32),
            listening: self.is_listening(),
            event_sink: self.sink_health.lock().clone(),
            ..self.setup.initial_stats()
        }
    }

    /// Every call in the job loop has a deadline, and all of them together come to less than this allows.
    pub fn is_wedged(&self) -> bool {
        !self.stopping.is_cancelled()
            && self.looped_at.lock().elapsed()
                > self.options().job_poll_interval() + Duration::from_secs(120)
    }

    /// Has the job loop claim at once.
    pub fn jobs_are_ready(&self) {
        self.may_have_jobs.store(true, Relaxed);
        self.bells.dispatch.notify_one();
    }

    /// Has the job loop peek after `delay`. Times are rounded up, so that many requests make few peeks.
    pub fn peek_in(&self, delay: Duration) {
        const GRAIN_MS: u64 = 20;
        let due = (self.started.elapsed() + delay).as_millis() as u64;
        let at = if delay.is_zero() {
            self.started
        } else {
            self.started + Duration::from_millis(due.next_multiple_of(GRAIN_MS))
        };
        if self.peeks.lock().insert(at) {
            self.bells.dispatch.notify_one();
        }
    }

    /// Tells the timer loop of a job that is due at `at`.
    pub fn timer_at(&self, at: Timestamp) {
        let mut next = self.next_timer.lock();
        *next = Some(next.map_or(at, |next| next.min(at)));
        self.bells.timers.notify_one();
    }

    pub fn add_churn(&self, rows: usize) {
        if self.churn.fetch_add(rows as u64, Relaxed) >= CHURN_PER_VACUUM {
            self.bells.vacuum.notify_one();
        }
    }

    pub fn doubt(&self, tokens: Range<i64>) {
        self.doubtful.lock().push((tokens, Instant::now()));
        self.peek_in(Duration::from_millis(1));
    }

    /// Logs that a loop could not `do_what`. In an outage all of them fail all the time, so most of those go to debug.
    pub fn complain(&self, do_what: &str, error: &Error) {
        self.setup.metrics.database_error();
        let mut complained_at = self.complained_at.lock();
        if error.is_transient()
            && complained_at.is_some_and(|at| at.elapsed() < Duration::from_secs(10))
        {
            tracing::debug!(%error, "could not {do_what}");
        } else {
            *complained_at = Some(Instant::now());
            tracing::warn!(worker = &*self.setup.worker_id, %error, "could not {do_what}");
        }
    }
}

/// Waits for `bell`, or at most `time`.
pub(super) async fn wait_for(bell: &Notify, time: Duration) {
    let _ = tokio::time::timeout(time, bell.notified()).await;
}
