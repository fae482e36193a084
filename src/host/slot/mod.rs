//! One slot: executes a claimed stage, reports its outcome, and goes on to the run's next stage if
//! it is given that.

mod execute;
mod linger;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{commit::Committer, state::HostState};
use crate::model::job::{CURSOR, ClaimKey};
use crate::model::report::{ClaimState, Handoff, Notes, Outcome, Report, Suspension};
use crate::model::{Awaited, Definition, Failure, Timestamp};
use crate::store::arrivals::Expected;
use crate::store::jobs::Claimed;
use crate::workflow::execution::{Assignment, Execution};
use crate::{Result, StageError, Workflow, telemetry};

struct Slot {
    state: Arc<HostState>,
    committer: Committer,
    key: ClaimKey,
    abort: CancellationToken,
    claimed: Claimed,
    began_at: Timestamp,
    /// False once a write has found the claim lost.
    is_held: bool,
    has_cleanups: bool,
}

pub(super) async fn run(
    state: Arc<HostState>,
    committer: Committer,
    key: ClaimKey,
    abort: CancellationToken,
    claimed: Claimed,
) {
    let mut slot = Slot {
        began_at: state.store().now(),
        state,
        committer,
        key,
        abort,
        claimed,
        is_held: true,
        has_cleanups: false,
    };
    if let Err(error) = slot.work().await {
        slot.state.log_failure("record a stage", &error);
        // A job that cannot even be failed is left to its lease, whose budget ends it in time.
        if error.is_transient() {
            slot.state.dispatch.hand_back(key.token..key.token + 1);
        }
    }
    if slot.state.claims.lock().remove(key.token) {
        slot.state.dispatch.slot_is_free();
    }
}

impl Slot {
    async fn work(&mut self) -> Result<()> {
        let state = self.state.clone();
        let definition = state
            .store()
            .definition(self.claimed.job.definition_id)
            .await?;
        let Some(served_index) = self.find_code(&definition) else {
            tracing::debug!(run = %self.key.run_id, version = %definition.pair, "deferred a job of a version that this host cannot run");
            return self.defer(state.options().version_defer()).await;
        };
        if self.must_await_children().await? {
            let suspension = Suspension {
                awaits: vec![Awaited::AllChildren],
                ..Suspension::default()
            };
            return self
                .write(Notes::default(), Some(Outcome::Suspended(suspension)))
                .await
                .map(drop);
        }
        self.has_cleanups = definition.structure.has_cleanups();
        let assignment = Arc::new(Assignment {
            services: state.setup.services.clone(),
            claim: self.key,
            definition,
            workflow: state.setup.served[served_index].clone(),
            run_config: self.claimed.config.take(),
        });
        while !state.stopping.is_cancelled() {
            let execution = Execution::new(assignment.clone(), &self.claimed.job);
            let started = Instant::now();
            let span = telemetry::stage_span(
                self.key.run_id,
                &assignment.definition.pair,
                execution.stage_id(),
                self.claimed.job.attempt,
                &state.setup.worker_id,
                self.claimed.traceparent.as_deref(),
            );
            let counted = state.identity.revision.is_some().then(|| {
                state.presence.executions.begin(
                    self.key,
                    &assignment.definition,
                    execution.position,
                )
            });
            let outcome = self.execute(&execution).instrument(span).await;
            if !self.is_held {
                return Ok(());
            }
            if let Some(counted) = counted {
                counted.end(&outcome, self.claimed.job.attempt <= 1);
            }
            state.setup.metrics.stage_ended(
                served_index,
                execution.position,
                &outcome,
                started.elapsed(),
            );
            if !self.report(&execution, outcome).await? {
                return Ok(());
            }
        }
        self.defer(Duration::ZERO).await
    }

    /// Which of the host's workflows is that very version; or, for a host that serves all, the last
    /// with the same stages and groups.
    fn find_code(&self, definition: &Definition) -> Option<usize> {
        let fits = |code: &Workflow| {
            code.id() == definition.pair.workflow
                && code.structure().has_layout_of(&definition.structure)
        };
        let registered = self.state.presence.served_index(definition.id);
        registered.or_else(|| self.state.setup.served.iter().rposition(fits))
    }

    /// A clean-up begins only once the run's children have ended, with clean-ups of their own.
    async fn must_await_children(&self) -> Result<bool> {
        let job = &self.claimed.job;
        if job.ending.is_none() || !job.has_children || job.attempt > 1 || job.started_at.is_some()
        {
            return Ok(false);
        }
        let all = Expected {
            run_id: job.run_id,
            position: job.position,
            awaited: &Awaited::AllChildren,
        };
        let store = self.state.store();
        Ok(Box::pin(store.arrivals(&[all])).await?.contains(&None))
    }

    async fn defer(&mut self, pause: Duration) -> Result<()> {
        self.write(Notes::default(), Some(Outcome::Deferred(pause)))
            .await?;
        Ok(())
    }

    /// Writes a stage's outcome, and says whether the claim goes on to the next stage.
    async fn report(&mut self, execution: &Execution, outcome: Outcome) -> Result<bool> {
        while execution.has_more_than_a_page() {
            if !self.write(execution.take_page().notes, None).await? {
                return Ok(false);
            }
        }
        // In an earlier group the slot is kept, or newer runs would overtake this one's next
        // stages.
        let is_last_group = execution
            .definition
            .structure
            .group_after(execution.position)
            .is_none();
        if is_last_group || matches!(outcome, Outcome::Suspended(_)) {
            self.state.claims.lock().free_slot(self.key.token);
            self.state.dispatch.slot_is_free();
        }
        let goes_on = match self.write(execution.take_page().notes, Some(outcome)).await {
            Err(error) if !error.is_transient() => {
                let message = format!("its outcome cannot be stored: {error}");
                let failure = Failure::new(
                    Failure::INVALID_OUTPUT,
                    message.escape_default().to_string(),
                );
                self.write(
                    Notes::default(),
                    Some(Outcome::Failed {
                        failure,
                        retry_in: None,
                    }),
                )
                .await?
            }
            written => written?,
        };
        if self.is_held {
            self.state.status.count_execution();
        }
        Ok(goes_on)
    }

    /// What follows from a stage's failure.
    fn failed(&self, execution: &Execution, error: StageError) -> Outcome {
        let options = self.state.options();
        let is_other_version =
            || execution.workflow.structure_hash() != execution.definition.structure.hash();
        if error.failure.code == Failure::INVALID_INPUT && is_other_version() {
            return Outcome::Deferred(options.version_defer());
        }
        let attempt = if execution.has_unwritten_progress() {
            1
        } else {
            self.claimed.job.attempt_since_progress()
        };
        let retry_in =
            error.pause_before_retry(&execution.code().retry, attempt, options.max_attempts());
        telemetry::stage_failed(&error.failure, retry_in.is_some());
        Outcome::Failed {
            failure: error.failure,
            retry_in,
        }
    }

    /// Writes a report, and says whether the claim goes on.
    async fn write(&mut self, notes: Notes, outcome: Option<Outcome>) -> Result<bool> {
        let report = Report {
            job: self.claimed.job.clone(),
            worker_id: self.state.setup.worker_id.clone(),
            terms: self.state.setup.terms,
            began_at: self.began_at,
            run: self.claimed.run.clone(),
            leads_to_cleanup: self.has_cleanups
                && matches!(
                    outcome,
                    Some(Outcome::Completed(_) | Outcome::Failed { retry_in: None, .. })
                ),
            handoff: self.handoff(),
            notes,
            outcome,
        };
        match self.committer.commit(report).await? {
            ClaimState::Holding(job) => {
                self.claimed.job = job;
                return Ok(true);
            }
            ClaimState::Released => {}
            ClaimState::Lost => {
                self.is_held = false;
                tracing::info!(run = %self.key.run_id, "dropped a stage whose run was cancelled or whose lease was lost");
            }
        }
        Ok(false)
    }

    /// Keeps the run's next stage, which saves a claim, unless something else has a better right to
    /// the slot or the stage.
    fn handoff(&self) -> Handoff {
        let (state, job) = (&self.state, &self.claimed.job);
        if state.stopping.is_cancelled() || state.dispatch.should_give_way(job) {
            return Handoff::Yield(Duration::ZERO);
        }
        let longest = state.options().post_job_yield();
        let peer_may_take_it = job.branch == CURSOR
            && !longest.is_zero()
            && !job.queue.is_gate()
            && !state.dispatch.has_backlog()
            && state.presence.has_peer_for(job.definition_id);
        if peer_may_take_it {
            Handoff::Yield(longest.mul_f64(rand::random()))
        } else {
            Handoff::Keep
        }
    }
}
