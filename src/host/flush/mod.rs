//! Flushes the outbox: claim, read, deliver, settle. No transaction is open while the sink runs.

mod deliver;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::deliver::{Delivery, deliver};
use super::state::{HostState, wait_for};
use crate::model::{Backoff, RunId, SinkHealth, SinkStatus, Timestamp};
use crate::store::outbox::Hold;
use crate::{EventSink, Result};

/// A round starts no delivery after `ROUND`, and one takes at most [`deliver::TIMEOUT`], so it ends within its claim.
const CLAIM: Duration = Duration::from_secs(30);
const ROUND: Duration = Duration::from_secs(12);
/// How long a woken flush lets the commits that follow join its page.
const LINGER: Duration = Duration::from_millis(10);
/// A page holds this many batches.
const BATCHES: usize = 32;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

pub(super) struct Handle {
    wake: Notify,
    health: Mutex<SinkHealth>,
}

impl Handle {
    pub fn new(health: SinkHealth) -> Self {
        Self {
            wake: Notify::new(),
            health: Mutex::new(health),
        }
    }

    /// There are events to deliver.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn health(&self) -> SinkHealth {
        self.health.lock().clone()
    }
}

/// What a round says about when to make the next.
enum Next {
    /// The page was full.
    Now,
    /// Another host has the claim.
    Soon,
    /// At a commit, or when a retry is due.
    When(Option<Timestamp>),
    /// The sink took nothing, so new events would fare no better.
    AfterBackoff,
}

pub(super) async fn run(state: Arc<HostState>, sink: Arc<dyn EventSink>, stop: CancellationToken) {
    let options = state.options();
    let mut batch = options.max_outbox_flush_per_tick() as usize;
    while !stop.is_cancelled() {
        let next = round(&state, &*sink, &mut batch)
            .await
            .inspect_err(|error| state.log_failure("flush events", error));
        let pause = async {
            match next {
                Ok(Next::Now) => {}
                Ok(Next::Soon) => sleep(Duration::from_millis(100)).await,
                Ok(Next::When(retry_at)) => {
                    match retry_at {
                        // Another host may get the retry through, which this one must notice to turn healthy.
                        Some(at) => {
                            wait_for(
                                &state.flush.wake,
                                at.since(state.store().now())
                                    .min(options.job_poll_interval()),
                            )
                            .await
                        }
                        None => state.flush.wake.notified().await,
                    }
                    sleep(LINGER).await;
                }
                Ok(Next::AfterBackoff) => {
                    sleep(backoff(
                        &state,
                        state.stats().event_sink.consecutive_failures,
                    ))
                    .await
                }
                Err(_) => sleep(options.job_poll_interval()).await,
            }
        };
        stop.run_until_cancelled(pause).await;
    }
    let patience = Instant::now() + Duration::from_secs(1);
    while options.flush_outbox_on_stop() {
        match round(&state, &*sink, &mut batch).await {
            Ok(Next::Now) => {}
            Ok(Next::Soon) if Instant::now() < patience => sleep(LINGER).await,
            Ok(_) => break,
            Err(error) => return state.log_failure("flush its last events", &error),
        }
    }
}

/// `batch` halves after a failure and doubles back, since a batch may be too much for a sink to take in time.
async fn round(state: &HostState, sink: &dyn EventSink, batch: &mut usize) -> Result<Next> {
    let (store, size) = (state.store(), (*batch * BATCHES).max(256));
    let deadline = Instant::now() + ROUND;
    let claim = store
        .claim_outbox(
            state.identity.id,
            &state.setup.workflows,
            state.identity.sink.as_deref().unwrap_or_default(),
            CLAIM,
        )
        .await?;
    if claim.workflows.is_empty() {
        if claim.next_retry.is_none() && !claim.contended {
            recovered(state);
        }
        return Ok(if claim.contended {
            Next::Soon
        } else {
            Next::When(claim.next_retry)
        });
    }
    let page = store.read_outbox(&claim, size).await?;
    let delivery = deliver(sink, &page.events, *batch, deadline).await;
    let largest = state.options().max_outbox_flush_per_tick() as usize;
    *batch = if delivery.was_unavailable {
        *batch / 2
    } else {
        *batch * 2
    }
    .clamp(1, largest);
    let holds = holds(state, &delivery, &page.retried);
    if !store
        .settle_outbox(&claim, &page, &delivery.undelivered, &holds)
        .await?
    {
        return Ok(Next::Soon);
    }
    let delivered = page.events.len() - delivery.undelivered.len();
    state.setup.metrics.events_delivered(delivered);
    state.vacuum.add_dead_rows(page.row_count());
    match delivery.errors.values().next() {
        Some(error) => degraded(
            state,
            error,
            holds.iter().filter(|hold| hold.retry_at.is_none()).count(),
        ),
        None if claim.next_retry.is_none() => recovered(state),
        None => state.flush.health.lock().consecutive_failures = 0,
    }
    let is_full = page.events.len() + page.blocked.len() >= size || page.row_count() >= size / 4;
    Ok(match () {
        () if delivery.shows_an_outage(page.events.len()) => Next::AfterBackoff,
        () if is_full || !page.retried.is_empty() || !holds.is_empty() => Next::Now,
        () if claim.contended => Next::Soon,
        () => Next::When(claim.next_retry),
    })
}

fn backoff(state: &HostState, failures: u32) -> Duration {
    Backoff::doubling(FIRST_BACKOFF, state.options().orchestration_interval()).after(failures)
}

/// The hold of each run that a delivery left events of, or whose earlier failure it overcame.
fn holds(state: &HostState, delivery: &Delivery<'_>, retried: &[Hold]) -> Vec<Hold> {
    let now = state.store().now();
    let earlier: HashMap<_, _> = retried.iter().map(|hold| (hold.run_id, hold)).collect();
    let due_now = |run_id: RunId, workflow: &str, oldest_at| Hold {
        run_id,
        workflow: workflow.into(),
        failures: 0,
        first_failed_at: None,
        retry_at: Some(now),
        last_error: None,
        oldest_at,
    };
    let mut holds = HashMap::new();
    for event in &delivery.undelivered {
        holds.entry(event.run_id()).or_insert_with(|| {
            // Each event has a budget of its own, so the count goes on only if the run is stuck at the same one.
            let same = earlier
                .get(&event.run_id())
                .filter(|_| !delivery.advanced.contains(&event.run_id()));
            let hold = same.map_or_else(
                || due_now(event.run_id(), event.workflow(), event.time()),
                |hold| (*hold).clone(),
            );
            let Some(error) = delivery.errors.get(&event.run_id()) else {
                return hold;
            };
            let (failures, first_failed_at) =
                (hold.failures + 1, hold.first_failed_at.unwrap_or(now));
            let has_budget = now.since(first_failed_at) < state.options().event_retry_budget();
            let retry_at = has_budget.then(|| now + backoff(state, failures as u32));
            Hold {
                failures,
                first_failed_at: Some(first_failed_at),
                retry_at,
                last_error: Some(error.clone()),
                ..hold
            }
        });
    }
    for hold in retried {
        holds
            .entry(hold.run_id)
            .or_insert_with(|| due_now(hold.run_id, &hold.workflow, hold.oldest_at));
    }
    holds.into_values().collect()
}

fn degraded(state: &HostState, error: &str, dead_lettered: usize) {
    let (worker, mut health) = (&*state.setup.worker_id, state.flush.health.lock());
    if health.status == SinkStatus::Healthy {
        (health.status, health.since) = (SinkStatus::Degraded, state.store().now().micros() / 1000);
        tracing::warn!(
            worker,
            error,
            "event sink DEGRADED: runs go on, and their events will be retried"
        );
        state.presence.wake();
    }
    health.consecutive_failures += 1;
    health.last_error = Some(error.into());
    if dead_lettered > 0 {
        health.dead_lettered += dead_lettered as u64;
        let total = health.dead_lettered;
        tracing::error!(
            worker,
            error,
            "event sink DEAD-LETTERED {dead_lettered} event(s), {total} in this process: see `hostpool events replay`"
        );
        state.presence.wake();
    }
}

fn recovered(state: &HostState) {
    let mut health = state.flush.health.lock();
    if health.status == SinkStatus::Degraded {
        (health.status, health.since) = (SinkStatus::Healthy, state.store().now().micros() / 1000);
        (health.consecutive_failures, health.last_error) = (0, None);
        tracing::info!(
            worker = &*state.setup.worker_id,
            "event sink recovered: no event awaits a retry"
        );
        state.presence.wake();
    }
}
