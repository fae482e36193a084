//! Flushes the outbox: claim, read, deliver, settle. No transaction is open while the sink runs.

mod claim;
mod deliver;
mod health;
mod holds;
mod stranded;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::claim::Lease;
use self::deliver::{Delivery, Outage, Sender};
use self::holds::RetryRule;
pub(super) use self::stranded::warn_of_stranded_events;
use super::state::{HostState, wait_for};
use crate::model::{SinkHealth, SinkStatus, Timestamp};
use crate::store::outbox::{Claimant, OutboxClaim, Settlement};
use crate::{EventSink, Result};

/// How long a woken flush lets the commits that follow join its page.
const LINGER: Duration = Duration::from_millis(10);
/// After a page of this many events it waits longer, since a round costs the same whatever it holds.
const BUSY_PAGE: usize = 100;
const BUSY_LINGER: Duration = Duration::from_millis(50);
/// How often a host asks for a claim that another has.
const CONTENDED_PAUSE: Duration = Duration::from_millis(100);
/// How long a stopping host waits for such a claim.
const LAST_PATIENCE: Duration = Duration::from_secs(1);
/// The pause before a page whose delivery could not be recorded is delivered again.
const UNSETTLED_PAUSE: Duration = Duration::from_secs(1);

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
    /// More may be waiting.
    Now,
    /// Another host has the claim.
    Soon,
    /// At a commit, or when a retry is due.
    When(Option<Timestamp>),
    /// Not even for new events.
    After(Duration),
}

pub(super) async fn run(state: Arc<HostState>, sink: Arc<dyn EventSink>, stop: CancellationToken) {
    let mut flusher = Flusher::new(&state, sink);
    while !stop.is_cancelled() {
        let next = flusher.round().await.unwrap_or_else(|error| {
            state.log_failure("flush events", &error);
            Next::After(state.options().job_poll_interval())
        });
        stop.run_until_cancelled(flusher.wait(next)).await;
    }
    if state.options().flush_outbox_on_stop()
        && let Err(error) = flusher.flush_last_events().await
    {
        state.log_failure("flush its last events", &error);
    }
}

struct Flusher<'s> {
    state: &'s HostState,
    sender: Sender,
    rule: RetryRule,
    /// Rounds that met an outage since the sink last took an event.
    outages: u32,
    /// Until then, only new events are tried.
    retries_paused_until: Instant,
    /// The end of the pause that the sink last asked for.
    sink_busy_until: Instant,
}

impl<'s> Flusher<'s> {
    fn new(state: &'s HostState, sink: Arc<dyn EventSink>) -> Self {
        let options = state.options();
        Self {
            state,
            sender: Sender::new(sink, options.max_outbox_flush_per_tick() as usize),
            rule: RetryRule {
                budget: options.event_retry_budget(),
                longest_pause: options.orchestration_interval(),
            },
            outages: 0,
            retries_paused_until: Instant::now(),
            sink_busy_until: Instant::now(),
        }
    }

    async fn wait(&self, next: Next) {
        match next {
            Next::Now => {}
            Next::Soon => sleep(CONTENDED_PAUSE).await,
            Next::After(pause) => sleep(pause).await,
            Next::When(retry_at) => {
                self.wait_for_events(retry_at).await;
                sleep(LINGER).await;
            }
        }
    }

    async fn wait_for_events(&self, retry_at: Option<Timestamp>) {
        let flush = &self.state.flush;
        // Another host may get the events through, which this one must notice to turn healthy.
        let poll = self.state.options().job_poll_interval();
        if let Some(retry_at) = retry_at {
            let paused = self.retries_paused_until - Instant::now();
            let due_in = retry_at.since(self.state.store().now()).max(paused);
            wait_for(&flush.wake, due_in.min(poll)).await;
        } else if flush.health().status == SinkStatus::Degraded {
            wait_for(&flush.wake, poll).await;
        } else {
            flush.wake.notified().await;
        }
    }

    async fn flush_last_events(&mut self) -> Result<()> {
        let started = Instant::now();
        if started < self.sink_busy_until {
            return Ok(());
        }
        self.retries_paused_until = started;
        loop {
            match self.round().await? {
                Next::Now => {}
                Next::Soon if started.elapsed() < LAST_PATIENCE => sleep(LINGER).await,
                _ => return Ok(()),
            }
        }
    }

    async fn round(&mut self) -> Result<Next> {
        let state = self.state;
        let lease = Lease::starting_now(state.options());
        let claimant = Claimant {
            host_id: state.identity.id,
            workflows: &state.setup.workflows,
            sink: state.identity.sink.as_deref().unwrap_or_default(),
            takes_retries: Instant::now() >= self.retries_paused_until,
        };
        let claim = state.store().claim_outbox(&claimant, lease.length).await?;
        if claim.workflows.is_empty() {
            if claim.next_retry.is_none() && !claim.is_contended {
                health::note_nothing_to_retry(state).await?;
            }
            return Ok(when_idle(&claim));
        }

        let read =
            state
                .store()
                .read_outbox(&claim, self.sender.page_size(), claimant.takes_retries);
        let mut lost = Box::pin(lease.renew_until_lost(state, &claim));
        let Some(page) = claim::unless_lost(&mut lost, read).await else {
            return Ok(Next::Soon);
        };
        let page = page?;
        let deliver = self.sender.deliver(&page.events, &page.retried);
        let Some(delivery) = claim::unless_lost(&mut lost, deliver).await else {
            return Ok(Next::Soon);
        };
        // A renewal that is under way must not hold a connection while the settlement needs one.
        drop(lost);

        // Before the write, which may fail: the sink has had its say either way.
        let pause = self.pause_after(&delivery);
        let holds = self
            .rule
            .holds(&delivery, &page.retried, state.store().now());
        let settlement = Settlement {
            undelivered: &delivery.undelivered,
            holds: &holds,
            pause: delivery.retry_after().map(|asked| (claimant.sink, asked)),
        };
        let settle = state.store().settle_outbox(&claim, &page, &settlement);
        let is_settled = settle.await.unwrap_or_else(|error| {
            state.log_failure("record the delivery of events", &error);
            false
        });
        if !is_settled {
            return Ok(Next::After(pause.unwrap_or(UNSETTLED_PAUSE)));
        }
        state
            .setup
            .metrics
            .events_delivered(delivery.delivered.len());
        state.vacuum.add_dead_rows(page.row_count());
        health::note_delivery(state, &delivery, &holds, claim.next_retry.is_some());

        Ok(if let Some(pause) = pause {
            Next::After(pause)
        } else if page.is_full || !holds.is_empty() {
            Next::Now
        } else if page.events.len() >= BUSY_PAGE && !claim.is_contended {
            Next::After(BUSY_LINGER)
        } else {
            when_idle(&claim)
        })
    }

    /// Backs off if `delivery` met an outage, and says for how long if new events must wait too.
    fn pause_after(&mut self, delivery: &Delivery<'_>) -> Option<Duration> {
        let now = Instant::now();
        if !delivery.delivered.is_empty() {
            self.outages = 0;
            self.retries_paused_until = now;
        }
        let outage = delivery.outage?;
        self.outages += 1;
        let asked = delivery.retry_after().unwrap_or_default();
        let pause = self.rule.pause(self.outages, asked);
        self.sink_busy_until = now + asked;
        if outage == Outage::RefusesRetries {
            self.retries_paused_until = now + pause;
            return None;
        }
        Some(pause)
    }
}

fn when_idle(claim: &OutboxClaim) -> Next {
    if claim.is_contended {
        Next::Soon
    } else {
        Next::When(claim.next_retry)
    }
}
