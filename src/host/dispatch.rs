//! The job loop: claims for all free slots at once, and peeks when nothing tells it to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{claims::Claim, commit::Committer, slot, state::HostState};
use crate::Result;
use crate::model::job::JobState;
use crate::store::jobs::ClaimKey;

/// A statement whose answer never came may still be running for this long, so its tokens stay in doubt.
const DOUBT: Duration = Duration::from_secs(60);
/// The most jobs in one claim, which bounds the memory of its answer.
const MAX_CLAIM: usize = 512;

struct Dispatcher {
    state: Arc<HostState>,
    committer: Committer,
    slots: TaskTracker,
    next_token: i64,
    next_poll: Instant,
    has_suspects: bool,
}

pub(super) async fn run(state: Arc<HostState>, committer: Committer, slots: TaskTracker) {
    // Tokens count up from a random start, so no two hosts ever share one.
    let next_token = rand::random::<i64>() / 2;
    let mut dispatcher = Dispatcher {
        state: state.clone(),
        committer,
        slots,
        next_token,
        next_poll: Instant::now(),
        has_suspects: false,
    };
    while !state.stopping.is_cancelled() {
        *state.looped_at.lock() = Instant::now();
        if let Err(error) = dispatcher.step().await {
            state.complain("look for jobs", &error);
            state.peek_in(Duration::ZERO);
            state
                .stopping
                .run_until_cancelled(sleep(
                    state
                        .options()
                        .job_poll_interval()
                        .clamp(Duration::from_millis(100), Duration::from_secs(1)),
                ))
                .await;
        }
    }
}

impl Dispatcher {
    /// Does the one most pressing thing, or waits for one.
    async fn step(&mut self) -> Result<()> {
        let state = self.state.clone();
        let next_peek = state
            .peeks
            .lock()
            .first()
            .map_or(self.next_poll, |at| self.next_poll.min(*at));
        let (free, runs_a_suspect) = {
            let claims = state.claims.lock();
            (
                claims.room(state.options().concurrency() as usize),
                claims.has_suspect(),
            )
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
        } else if free > 0 && state.may_have_jobs.swap(false, Relaxed) {
            let wanted = free.min(MAX_CLAIM);
            let priorities = self.claim(JobState::Ready, wanted).await?;
            let is_full = priorities.len() == wanted;
            state.may_have_jobs.fetch_or(is_full, Relaxed);
            state.view.write().top_priority = priorities.into_iter().min().filter(|_| is_full);
        } else if next_peek > Instant::now() {
            tokio::select! {
                () = state.bells.dispatch.notified() => {}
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
        state.peeks.lock().retain(|at| *at > now);
        let scope = state.scope();
        let doubtful: Vec<_> = state
            .doubtful
            .lock()
            .iter()
            .map(|(tokens, _)| tokens.clone())
            .collect();
        if !doubtful.is_empty() {
            state.store().hand_back(&scope, &doubtful).await?;
            // A doubt is dropped only after a look that was made well after it arose.
            state
                .doubtful
                .lock()
                .retain(|(_, since)| now.saturating_duration_since(*since) < DOUBT);
        }
        let peek = state
            .store()
            .peek(
                &scope,
                &state.setup.workflows,
                state.identity.sink.as_deref(),
            )
            .await?;
        self.has_suspects = peek.has_suspects;
        state
            .may_have_jobs
            .fetch_or(peek.top_priority.is_some(), Relaxed);
        if let Some(at) = peek.next_timer {
            state.timer_at(at);
        }
        if peek.has_events {
            state.bells.flush.notify_one();
        }
        let mut view = state.view.write();
        (view.queues, view.top_priority, view.holding) =
            (peek.queues, peek.top_priority, peek.holding);
        if !view.holding.is_empty() {
            state.bells.admit.notify_one();
        }
        Ok(())
    }

    /// Claims up to `wanted` jobs and gives each a slot. Returns their priorities.
    async fn claim(&mut self, from: JobState, wanted: usize) -> Result<Vec<i16>> {
        let state = &self.state;
        let tokens = self.next_token..self.next_token + wanted as i64;
        self.next_token = tokens.end;
        let asked_at = Instant::now();
        let claimed = state
            .store()
            .claim(&state.scope(), from, tokens.clone(), state.setup.terms)
            .await
            .inspect_err(|error| {
                if !matches!(error, crate::Error::Unreachable { .. }) {
                    state.doubt(tokens);
                }
            })?;
        state.add_churn(claimed.len());
        let priorities = claimed.iter().map(|claimed| claimed.job.priority).collect();
        let mut claims = state.claims.lock();
        for claimed in claimed {
            let key = ClaimKey {
                run_id: claimed.job.run_id,
                branch: claimed.job.branch,
                token: claimed.job.token.unwrap_or_default(),
            };
            let abort = CancellationToken::new();
            let is_suspect = from == JobState::Suspect;
            claims.insert(Claim {
                key,
                is_suspect,
                renewed_at: asked_at,
                abort: abort.clone(),
                has_slot: true,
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
