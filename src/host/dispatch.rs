//! The job loop: claims for all free slots at once, and peeks when nothing tells it to.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{admission, claims::Claim, commit::Committer, slot, state::HostState};
use crate::model::Queue;
use crate::model::job::{ClaimKey, Job, JobState};
use crate::store::jobs::ClaimRequest;
use crate::{Error, Result};

/// The most jobs in one claim.
const MAX_CLAIM: usize = 512;
/// Times to peek at are rounded up to this, so that many requests make few peeks.
const PEEK_GRAIN_MS: u64 = 20;
/// Every call in the loop has a deadline, and all of them together come to less than this.
const LONGEST_ROUND: Duration = Duration::from_secs(120);
/// A statement whose answer never came may take effect for at least this long.
const LATE_EFFECT: Duration = Duration::from_secs(60);

pub(super) struct Handle {
    wake: Notify,
    started: Instant,
    looped_at: Mutex<Instant>,
    /// A claim might find a job.
    may_have_jobs: AtomicBool,
    /// When to peek, beside every poll interval.
    peeks: Mutex<BTreeSet<Instant>>,
    unanswered: Mutex<Vec<Unanswered>>,
    backlog: RwLock<Backlog>,
}

/// Tokens that may hold jobs without the host knowing it, because a claim or a write got no answer.
struct Unanswered {
    tokens: Range<i64>,
    since: Instant,
}

/// What the loop last saw of the queues.
#[derive(Default)]
struct Backlog {
    /// The queues that the host's revision may take from.
    allowed_queues: Vec<Queue>,
    /// No ready job has a higher priority. `None` means that there is no backlog.
    top_priority: Option<i16>,
    /// The queues of workflows with a limit on their runs.
    limited_queues: Vec<Queue>,
    /// The claims before this token may be of runs that have no place under those limits.
    first_token_under_limits: i64,
}

impl Handle {
    pub fn new() -> Self {
        Self {
            wake: Notify::new(),
            started: Instant::now(),
            looped_at: Instant::now().into(),
            may_have_jobs: false.into(),
            peeks: Mutex::default(),
            unanswered: Mutex::default(),
            backlog: RwLock::default(),
        }
    }

    pub fn slot_is_free(&self) {
        self.wake.notify_one();
    }

    /// Has the loop claim at once.
    pub fn jobs_are_ready(&self) {
        self.may_have_jobs.store(true, Relaxed);
        self.wake.notify_one();
    }

    /// Has the loop peek after `delay`.
    pub fn peek_in(&self, delay: Duration) {
        let mut at = self.started;
        if !delay.is_zero() {
            let due = (self.started.elapsed() + delay).as_millis() as u64;
            at += Duration::from_millis(due.next_multiple_of(PEEK_GRAIN_MS));
        }
        if self.peeks.lock().insert(at) {
            self.wake.notify_one();
        }
    }

    /// Has the loop hand back whatever `tokens` hold, which no slot will work on.
    pub fn hand_back(&self, tokens: Range<i64>) {
        self.unanswered.lock().push(Unanswered {
            tokens,
            since: Instant::now(),
        });
        self.peek_in(Duration::from_millis(1));
    }

    /// Whether a slot that has `job` must give way: its queue is closed to this host, a higher
    /// priority waits, or a limit has been set since it was claimed.
    pub fn should_give_way(&self, job: &Job) -> bool {
        let backlog = self.backlog.read();
        let predates_limit = backlog.limited_queues.contains(&job.queue)
            && job.claim_token < Some(backlog.first_token_under_limits);
        predates_limit
            || !backlog.allowed_queues.contains(&job.queue)
            || backlog.top_priority > Some(job.priority)
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.read().top_priority.is_some()
    }

    /// Whether the loop has stopped going round.
    pub fn is_stalled(&self, poll_interval: Duration) -> bool {
        self.looped_at.lock().elapsed() > poll_interval + LONGEST_ROUND
    }

    #[cfg(test)]
    pub fn pretend_to_stall(&self, time: Duration) {
        *self.looped_at.lock() -= time;
    }
}

struct Dispatcher {
    state: Arc<HostState>,
    committer: Committer,
    slots: TaskTracker,
    next_token: i64,
    next_poll: Instant,
    has_suspects: bool,
    limited_queues: Vec<Queue>,
}

pub(super) async fn run(state: Arc<HostState>, committer: Committer, slots: TaskTracker) {
    let mut dispatcher = Dispatcher {
        state: state.clone(),
        committer,
        slots,
        // Tokens count up from a random start, so no two hosts ever share one.
        next_token: rand::random::<i64>() / 2,
        next_poll: Instant::now(),
        has_suspects: false,
        limited_queues: vec![],
    };
    let poll_interval = state.options().job_poll_interval();
    let pause = poll_interval.clamp(Duration::from_millis(100), Duration::from_secs(1));
    while !state.stopping.is_cancelled() {
        *state.dispatch.looped_at.lock() = Instant::now();
        if let Err(error) = dispatcher.step().await {
            state.log_failure("look for jobs", &error);
            state.dispatch.peek_in(Duration::ZERO);
            state.stopping.run_until_cancelled(sleep(pause)).await;
        }
    }
}

impl Dispatcher {
    /// Does the one most pressing thing, or waits for one.
    async fn step(&mut self) -> Result<()> {
        let state = self.state.clone();
        let handle = &state.dispatch;
        let asked_for = handle.peeks.lock().first().copied();
        let next_peek = asked_for.map_or(self.next_poll, |at| self.next_poll.min(at));
        let (free, runs_a_suspect) = {
            let slots = state.options().concurrency() as usize;
            let mut claims = state.claims.lock();
            // Here, since no claim is under way that counts on the same slots.
            claims.return_lent_slots(slots);
            (claims.room(slots), claims.has_suspect())
        };
        if next_peek <= Instant::now() {
            self.peek().await?;
            // So that a claim follows every peek, however many peeks are asked for.
            if free == 0 || state.stopping.is_cancelled() {
                return Ok(());
            }
        }
        if free > 0 && self.has_suspects && !runs_a_suspect {
            self.has_suspects = !self.claim(JobState::Suspect, 1).await?.is_empty();
        } else if free > 0 && handle.may_have_jobs.swap(false, Relaxed) {
            let wanted = free.min(MAX_CLAIM);
            let priorities = self.claim(JobState::Ready, wanted).await?;
            let is_full = priorities.len() == wanted;
            handle.may_have_jobs.fetch_or(is_full, Relaxed);
            let lowest = priorities.into_iter().min();
            handle.backlog.write().top_priority = if is_full { lowest } else { None };
        } else if next_peek > Instant::now() {
            tokio::select! {
                () = handle.wake.notified() => {}
                () = sleep_until(next_peek) => {}
                () = state.stopping.cancelled() => {}
            }
        }
        Ok(())
    }

    async fn peek(&mut self) -> Result<()> {
        let state = &self.state;
        let now = Instant::now();
        self.next_poll = now + state.options().job_poll_interval();
        state.dispatch.peeks.lock().retain(|at| *at > now);
        self.hand_back_unanswered(now).await?;

        let scope = state.presence.scope();
        let sink = state.identity.sink.as_deref();
        let peek = state
            .store()
            .peek(&scope, &state.setup.workflows, sink)
            .await?;
        let has_new_limit = admission::take_note(state, &peek).await?;
        if let Some(at) = peek.next_timer {
            state.timers.due_at(at);
        }
        if peek.has_child_news {
            state.children.wake();
        }
        if peek.has_events {
            state.flush.wake();
        }
        state
            .dispatch
            .may_have_jobs
            .fetch_or(peek.top_priority.is_some(), Relaxed);
        let mut backlog = state.dispatch.backlog.write();
        backlog.allowed_queues = peek.queues;
        backlog.top_priority = peek.top_priority;
        backlog.limited_queues.clone_from(&peek.limited_queues);
        if has_new_limit {
            backlog.first_token_under_limits = self.next_token;
        }
        self.has_suspects = peek.has_suspects;
        self.limited_queues = peek.limited_queues;
        Ok(())
    }

    async fn hand_back_unanswered(&self, now: Instant) -> Result<()> {
        let state = &self.state;
        let unanswered = &state.dispatch.unanswered;
        let tokens: Vec<_> = unanswered
            .lock()
            .iter()
            .map(|entry| entry.tokens.clone())
            .collect();
        if !tokens.is_empty() {
            state
                .store()
                .hand_back(&state.presence.scope(), &tokens)
                .await?;
            // Past a lease's length, the reaper is as quick.
            let keep_for = state.setup.terms.lease.max(LATE_EFFECT);
            unanswered
                .lock()
                .retain(|entry| now.saturating_duration_since(entry.since) < keep_for);
        }
        Ok(())
    }

    /// Claims up to `wanted` jobs and gives each a slot. Returns their priorities.
    async fn claim(&mut self, from: JobState, wanted: usize) -> Result<Vec<i16>> {
        let state = &self.state;
        let tokens = self.next_token..self.next_token + wanted as i64;
        self.next_token = tokens.end;
        let asked_at = Instant::now();
        let request = ClaimRequest {
            state: from,
            tokens: tokens.clone(),
            terms: state.setup.terms,
            limited_queues: &self.limited_queues,
        };
        let claimed = match state.store().claim(&state.presence.scope(), request).await {
            Ok(claimed) => claimed,
            // It was never sent.
            Err(error @ Error::Unreachable { .. }) => return Err(error),
            Err(error) => {
                state.dispatch.hand_back(tokens);
                return Err(error);
            }
        };
        state.vacuum.add_dead_rows(claimed.len());
        let priorities = claimed.iter().map(|claimed| claimed.job.priority).collect();
        let mut claims = state.claims.lock();
        for claimed in claimed {
            let job = &claimed.job;
            let key = ClaimKey {
                run_id: job.run_id,
                branch: job.branch,
                token: job.claim_token.unwrap_or_default(),
            };
            let abort = CancellationToken::new();
            claims.insert(Claim {
                key,
                is_suspect: from == JobState::Suspect,
                renewed_at: asked_at,
                abort: abort.clone(),
                has_slot: true,
                lingers: false,
            });
            self.slots.spawn(slot::run(
                state.clone(),
                self.committer.clone(),
                key,
                abort,
                claimed,
            ));
        }
        Ok(priorities)
    }
}
