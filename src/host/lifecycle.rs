//! Starting a host's loops, and stopping them in the order that loses nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::state::{HostState, Setup};
use super::{commit, dispatch, flush, heartbeat, presence, tick, timers};
use crate::Result;
use crate::store::{Channel, Notice, Subscription};

/// The time for handing jobs back and for saying goodbye, each, however short `shutdownTimeout` is.
const LAST_WORDS: Duration = Duration::from_millis(1500);

/// A started host. Dropped without a stop, it ends as a crash would.
pub(super) struct Running {
    pub state: Arc<HostState>,
    /// The job loop, the tick and the slots: what a stop waits for.
    work: TaskTracker,
    loops: JoinSet<()>,
    flusher: Option<AbortOnDropHandle<()>>,
    last_flush: CancellationToken,
}

impl Running {
    pub async fn start(setup: Arc<Setup>) -> Result<Self> {
        let state = Arc::new(HostState::new(setup));
        state.store().migrate().await?;
        let notices = state.store().subscribe();
        presence::register(&state).await?;
        *state.listener.lock() = Some(state.store().listen(Channel::Hosts));

        let (work, mut loops, last_flush) =
            (TaskTracker::new(), JoinSet::new(), CancellationToken::new());
        let committer = commit::start(&state, &mut loops);
        loops.spawn(work.track_future(dispatch::run(state.clone(), committer, work.clone())));
        loops.spawn(work.track_future(tick::run(state.clone())));
        loops.spawn(tick::vacuum(state.clone()));
        loops.spawn(timers::wake(state.clone()));
        loops.spawn(timers::admit(state.clone()));
        loops.spawn(heartbeat::run(state.clone()));
        loops.spawn(presence::run(state.clone()));
        loops.spawn(route_notices(state.clone(), notices));
        let flusher = state.setup.sink.clone().map(|sink| {
            AbortOnDropHandle::new(tokio::spawn(flush::run(
                state.clone(),
                sink,
                last_flush.clone(),
            )))
        });

        let serves: Vec<_> = state
            .setup
            .served
            .iter()
            .map(|workflow| workflow.pair().to_string())
            .collect();
        tracing::info!(
            worker = &*state.setup.worker_id,
            slots = state.options().concurrency(),
            serves = serves.join(","),
            "started"
        );
        Ok(Self {
            state,
            work,
            loops,
            flusher,
            last_flush,
        })
    }

    pub async fn stop(mut self) {
        let state = self.state.clone();
        let patience = state.options().shutdown_timeout();
        tracing::info!(
            worker = &*state.setup.worker_id,
            running = state.claims.lock().len(),
            "stopping"
        );
        state.stopping.cancel();
        state.bells.presence.notify_one();
        self.work.close();
        let is_drained = timeout_at(Instant::now() + patience, self.work.wait())
            .await
            .is_ok();

        let window = patience.max(LAST_WORDS);
        let deadline = Instant::now() + window;
        if !is_drained {
            tracing::warn!(
                worker = &*state.setup.worker_id,
                jobs = state.claims.lock().len(),
                "handing back the stages that are still running"
            );
            self.abort_stages();
            let _ = timeout_at(Instant::now() + window / 3, self.work.wait()).await;
        }
        self.loops.abort_all();
        self.last_flush.cancel();
        let flushed = async {
            if let Some(flusher) = self.flusher.take() {
                let _ = timeout_at(deadline, flusher).await;
            }
        };
        // Stages that block their thread cannot hand themselves back.
        let (scope, every_token) = (state.scope(), i64::MIN..i64::MAX);
        let (_, freed) = tokio::join!(
            flushed,
            timeout_at(
                deadline,
                state
                    .store()
                    .hand_back(&scope, std::slice::from_ref(&every_token))
            )
        );
        let goodbye = async {
            if matches!(freed, Ok(Ok(_))) {
                state.store().release_host(state.identity.id).await?;
            }
            presence::report(&state).await?;
            state.store().tidy_fleet(&state.setup.workflows).await?;
            state.store().send_notices().await;
            Ok(())
        };
        if let Ok(Err(error)) = timeout_at(Instant::now() + LAST_WORDS, goodbye).await {
            state.complain("report its stop", &error);
        }
        tracing::info!(worker = &*state.setup.worker_id, "stopped");
    }

    fn abort_stages(&self) {
        self.state
            .claims
            .lock()
            .values()
            .for_each(|claim| claim.abort.cancel());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.stopping.cancel();
        self.state.stopped.store(true, Relaxed);
        self.state.listener.lock().take();
        self.abort_stages();
    }
}

/// Wakes the loops that each notice concerns.
async fn route_notices(state: Arc<HostState>, mut notices: Subscription) {
    let is_mine = |workflow: &String| state.setup.workflows.binary_search(workflow).is_ok();
    let has_limits = state
        .setup
        .served
        .iter()
        .any(|workflow| workflow.max_concurrent_runs().is_some());
    loop {
        match notices.next().await {
            Notice::Work(workflow) if is_mine(&workflow) => {
                state.jobs_are_ready();
                // The peek finds what a claim does not: timers, events, runs to admit, a higher priority.
                state.peek_in(Duration::from_millis(if has_limits { 0 } else { 10 }));
            }
            Notice::Revoked(workflow) if is_mine(&workflow) => state.bells.heartbeat.notify_one(),
            notice @ (Notice::Fleet | Notice::Resync) => {
                state.bells.presence.notify_one();
                state.peek_in(Duration::ZERO);
                if notice == Notice::Resync {
                    state.bells.heartbeat.notify_one();
                }
            }
            _ => {}
        }
    }
}
