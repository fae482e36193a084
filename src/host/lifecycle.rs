//! Starting a host's loops, and stopping them in the order that loses nothing.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{
    admission, children, commit, dispatch, flush, heartbeat, notices, presence, setup::Setup,
    state::HostState, status::panic_message, timers, upkeep, vacuum,
};
use crate::Result;

/// The time for handing jobs back and for the last report, each, however short `shutdownTimeout`
/// is.
const SHORTEST_WAIT: Duration = Duration::from_millis(1500);
/// An aborted command has 5 s from SIGTERM to SIGKILL, and the kill takes at most 2 s.
const CLEANUP_TIME: Duration = Duration::from_secs(7);

/// Tasks that end when this is dropped. The host cannot go on without any, so one that panics fails
/// it.
pub(super) struct Loops {
    state: Arc<HostState>,
    tasks: JoinSet<()>,
}

impl Loops {
    pub fn new(state: Arc<HostState>) -> Self {
        Self {
            state,
            tasks: JoinSet::new(),
        }
    }

    pub fn spawn(&mut self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let state = self.state.clone();
        self.tasks.spawn(async move {
            if let Err(panic) = AssertUnwindSafe(work).catch_unwind().await {
                let why = format!(
                    "the worker's {name} loop panicked: {}",
                    panic_message(&*panic)
                );
                tracing::error!(worker = &*state.setup.worker_id, "{why}");
                state.status.fail(why);
            }
        });
    }
}

/// A started host. Dropped without a stop, it ends as a crash would.
pub(super) struct Running {
    pub state: Arc<HostState>,
    /// The job loop, upkeep and the slots: what a stop waits for.
    work: TaskTracker,
    loops: Loops,
    /// Apart, because it outlives the others to deliver the last events.
    flusher: Loops,
    last_flush: CancellationToken,
}

impl Running {
    pub async fn start(setup: Arc<Setup>) -> Result<Self> {
        let state = Arc::new(HostState::new(setup));
        state.store().migrate().await?;
        let subscription = state.store().subscribe();
        presence::register(&state).await?;
        state.notices.start_listening(state.store());

        let work = TaskTracker::new();
        let mut loops = Loops::new(state.clone());
        let committer = commit::start(&state, &mut loops);
        loops.spawn(
            "job",
            work.track_future(dispatch::run(state.clone(), committer, work.clone())),
        );
        loops.spawn("upkeep", work.track_future(upkeep::run(state.clone())));
        loops.spawn("retention", upkeep::apply_retention(state.clone()));
        loops.spawn("vacuum", vacuum::run(state.clone()));
        loops.spawn("timer", timers::run(state.clone()));
        loops.spawn("admission", admission::run(state.clone()));
        loops.spawn("children", children::run(state.clone()));
        loops.spawn("heartbeat", heartbeat::run(state.clone()));
        loops.spawn("presence", presence::run(state.clone()));
        loops.spawn("sink watch", flush::warn_of_stranded_events(state.clone()));
        loops.spawn("notice", notices::run(state.clone(), subscription));
        let mut flusher = Loops::new(state.clone());
        let last_flush = CancellationToken::new();
        if let Some(sink) = state.setup.sink.clone() {
            flusher.spawn("event", flush::run(state.clone(), sink, last_flush.clone()));
        }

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
        let worker = &*state.setup.worker_id;
        tracing::info!(worker, running = state.claims.lock().len(), "stopping");
        state.stopping.cancel();
        state.presence.wake();
        let patience = state.options().shutdown_timeout();
        let window = patience.max(SHORTEST_WAIT);
        self.work.close();
        if timeout(patience, self.work.wait()).await.is_err() {
            tracing::warn!(
                worker,
                jobs = state.claims.lock().len(),
                "handing back the stages that are still running"
            );
            self.abort_stages(window / 3).await;
        }

        self.loops.tasks.abort_all();
        self.last_flush.cancel();
        let deadline = Instant::now() + window;
        // Stages that block their thread cannot hand themselves back.
        let scope = state.presence.scope();
        let every_token = i64::MIN..i64::MAX;
        let hand_back = state
            .store()
            .hand_back(&scope, std::slice::from_ref(&every_token));
        let (_, handed_back) = tokio::join!(
            timeout_at(deadline, self.flusher.tasks.join_next()),
            timeout_at(deadline, hand_back)
        );
        let last_report = report_stop(&state, matches!(handed_back, Ok(Ok(()))));
        if let Ok(Err(error)) = timeout(SHORTEST_WAIT, last_report).await {
            state.log_failure("report its stop", &error);
        }
        tracing::info!(worker, "stopped");
    }

    /// Aborts the running stages, lets their commands end, and gives them `time` to hand themselves
    /// back.
    async fn abort_stages(&self, time: Duration) {
        self.state.claims.lock().abort_all();
        if timeout(time, self.work.wait()).await.is_err()
            && self.state.claims.lock().cleaning_up > 0
        {
            let _ = timeout(CLEANUP_TIME, self.work.wait()).await;
        }
    }
}

async fn report_stop(state: &HostState, holds_nothing: bool) -> Result<()> {
    if holds_nothing {
        state.store().release_host(state.identity.id).await?;
    }
    presence::report(state).await?;
    state.store().tidy_fleet(&state.setup.workflows).await?;
    state.store().send_notices().await;
    Ok(())
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.stopping.cancel();
        self.state.status.mark_stopped();
        self.state.notices.stop_listening();
        self.state.claims.lock().abort_all();
    }
}
