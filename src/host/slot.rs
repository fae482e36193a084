//! One slot: executes a claimed stage, reports its outcome, and goes on to the run's next stage if it is given that.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{commit::Committer, heartbeat, state::HostState};
use crate::model::job::{CURSOR, Handoff, Job, Notes, Outcome, Report, StepRecord, Verdict};
use crate::model::{Definition, Failure, Json, Payload, Span, Timestamp};
use crate::store::jobs::{ClaimKey, Claimed};
use crate::workflow::execution::{Assignment, Execution};
use crate::{Context, Result, StageError, StageResult, Workflow, telemetry};

/// A stage that ends within this time is written once, with its start. Logs wait this long for company, too.
const NOTE_DELAY: Duration = Duration::from_millis(50);

struct Slot {
    state: Arc<HostState>,
    committer: Committer,
    key: ClaimKey,
    abort: CancellationToken,
    claimed: Claimed,
    began_at: Timestamp,
    /// False once a write has found the claim lost.
    is_held: bool,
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
    };
    if let Err(error) = slot.work().await {
        slot.state.complain("record a stage", &error);
        // A job that cannot even be failed is left to its lease, whose budget ends it in time.
        if error.is_transient() {
            slot.state.doubt(key.token..key.token + 1);
        }
    }
    if slot.state.claims.lock().remove(key.token) {
        slot.state.bells.dispatch.notify_one();
    }
}

impl Slot {
    async fn work(&mut self) -> Result<()> {
        let state = self.state.clone();
        let definition = state
            .store()
            .definition(self.claimed.job.definition_id)
            .await?;
        let Some(code) = self.code_for(&definition) else {
            tracing::debug!(run = %self.key.run_id, version = %definition.pair, "deferred a job of a version that this host cannot run");
            return self
                .write(
                    Notes::default(),
                    Some(Outcome::Deferred(state.options().version_defer())),
                )
                .await
                .map(drop);
        };
        let assignment = Arc::new(Assignment {
            client: state.setup.client.clone(),
            claim: self.key,
            definition,
            workflow: state.setup.served[code].clone(),
            run_config: self.claimed.config.take(),
            suspend_fallback: state.options().suspend_fallback(),
            output_budget: state.setup.output_budget.clone(),
        });
        let mut previous = self
            .claimed
            .previous
            .take()
            .and_then(|stored| stored.inline().cloned());
        while !state.stopping.is_cancelled() {
            let (execution, started) = (
                Execution::new(assignment.clone(), &self.claimed.job),
                Instant::now(),
            );
            let Job {
                run_id, attempt, ..
            } = self.claimed.job;
            let (pair, traceparent) = (
                &assignment.definition.pair,
                self.claimed.traceparent.as_deref(),
            );
            let span = telemetry::stage_span(
                run_id,
                pair,
                execution.stage_id(),
                attempt,
                &state.setup.worker_id,
                traceparent,
            );
            let (outcome, output) = self
                .execute(&state, &execution, previous)
                .instrument(span)
                .await;
            if !self.is_held {
                return Ok(());
            }
            state
                .setup
                .metrics
                .stage_ended(code, execution.position, &outcome, started.elapsed());
            if !self.report(&execution, outcome).await? {
                return Ok(());
            }
            previous = output;
        }
        self.write(Notes::default(), Some(Outcome::Deferred(Duration::ZERO)))
            .await
            .map(drop)
    }

    /// Which of the host's workflows is that very version; or, for a host that serves all, the last with the same stages and groups.
    fn code_for(&self, definition: &Definition) -> Option<usize> {
        let fits = |code: &Workflow| {
            code.id() == definition.pair.workflow
                && code.structure().has_layout_of(&definition.structure)
        };
        self.state
            .view
            .read()
            .code
            .get(&definition.id)
            .copied()
            .or_else(|| self.state.setup.served.iter().rposition(fits))
    }

    /// Executes one stage. Returns its outcome, and its output if it has one.
    async fn execute(
        &mut self,
        state: &HostState,
        execution: &Arc<Execution>,
        previous: Option<Json>,
    ) -> (Outcome, Option<Json>) {
        self.began_at = state.store().now();
        let is_own = |step: &mut StepRecord| step.position as usize == execution.position;
        let steps = self
            .claimed
            .steps
            .as_mut()
            .map(|steps| steps.extract_if(.., is_own).collect());
        let body = call(
            state,
            execution,
            previous,
            self.claimed.input_checked,
            steps,
        );
        let ended = {
            let mut body = pin!(
                AssertUnwindSafe(body)
                    .catch_unwind()
                    .map(|ended| ended.unwrap_or_else(|panic| Err(panicked(panic))))
            );
            match futures::poll!(&mut body) {
                std::task::Poll::Ready(result) => Ok(result),
                // Boxed, so that the many stages that never wait do not carry its size.
                std::task::Poll::Pending => Box::pin(self.supervise(execution, body)).await,
            }
        };
        execution.ended.cancel();
        if !execution.cleanups.is_empty() {
            execution.cleanups.close();
            execution.cleanups.wait().await;
        }
        match ended {
            Ok(Ok((output, stored))) => (Outcome::Completed(stored), Some(output)),
            Ok(Err(error)) => (self.failed(execution, error), None),
            Err(outcome) => (outcome, None),
        }
    }

    /// Writes a stage's outcome, and says whether the claim goes on to the next stage.
    async fn report(&mut self, execution: &Execution, outcome: Outcome) -> Result<bool> {
        let notes = std::mem::take(&mut execution.state.lock().notes);
        // In an earlier group the slot is kept, or newer runs would overtake this one's next stages.
        let is_last_group = execution
            .definition
            .structure
            .groups
            .last()
            .is_some_and(|last| last.stages.contains(&execution.position));
        if is_last_group || matches!(outcome, Outcome::Suspended { .. }) {
            self.state.claims.lock().free_slot(self.key.token);
            self.state.bells.dispatch.notify_one();
        }
        let goes_on = match self.write(notes, Some(outcome)).await {
            Err(error) if !error.is_transient() => {
                let failure = Failure::new(
                    Failure::INVALID_OUTPUT,
                    format!("its outcome cannot be stored: {error}")
                        .escape_default()
                        .to_string(),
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
        self.state
            .jobs_processed
            .fetch_add(self.is_held.into(), Relaxed);
        Ok(goes_on)
    }

    /// Drives a stage that takes time: writes its notes as it goes, and ends it if it must not go on.
    /// `Err` is an end that the stage did not come to by itself.
    async fn supervise<T>(
        &mut self,
        execution: &Execution,
        body: impl Future<Output = StageResult<T>>,
    ) -> Result<StageResult<T>, Outcome> {
        let abort = self.abort.clone();
        let stage = async {
            let timeout = execution.workflow.code(execution.position).timeout;
            let ended = tokio::select! {
                biased;
                result = body => Ok(result),
                // If the claim is lost rather than the host stopping, the fence refuses this.
                () = abort.cancelled() => Err(Outcome::HandedBack),
                suspended = execution.suspended() => Err(suspended),
                () = sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                    let message = format!("it took longer than its timeout of {}", Span(timeout.unwrap_or_default()));
                    Ok(Err(StageError::new(message).code(Failure::TIMEOUT)))
                }
            };
            execution.ended.cancel();
            ended
        };
        tokio::join!(stage, self.write_notes(execution)).0
    }

    async fn write_notes(&mut self, execution: &Execution) {
        let mut has_news = self.claimed.job.started_at.is_none();
        loop {
            let unhurried = async {
                if !std::mem::take(&mut has_news) {
                    execution.noted.notified().await;
                }
                sleep(NOTE_DELAY).await;
            };
            tokio::select! {
                biased;
                () = execution.ended.cancelled() => return,
                () = execution.urgent.notified() => {}
                () = unhurried => {}
            }
            let (notes, on_written) = {
                let mut state = execution.state.lock();
                (
                    std::mem::take(&mut state.notes),
                    std::mem::take(&mut state.on_written),
                )
            };
            match self.write(notes, None).await {
                Ok(true) => on_written.into_iter().for_each(|step| {
                    let _ = step.send(());
                }),
                Ok(false) => return self.abort.cancel(),
                Err(error) => self.state.complain("record a stage's notes", &error),
            }
        }
    }

    fn failed(
        &self,
        execution: &Execution,
        StageError {
            failure,
            is_permanent,
            retry_after,
        }: StageError,
    ) -> Outcome {
        let options = self.state.options();
        if failure.code == Failure::INVALID_INPUT
            && execution.workflow.structure_hash() != execution.definition.structure.hash()
        {
            return Outcome::Deferred(options.version_defer());
        }
        let retry = &execution.workflow.code(execution.position).retry;
        let retry_in = retry
            .after(execution.attempt, options.max_attempts(), retry_after)
            .filter(|_| !is_permanent);
        telemetry::stage_failed(&failure, retry_in.is_some());
        Outcome::Failed { failure, retry_in }
    }

    /// Writes a report, and says whether the claim goes on.
    async fn write(&mut self, notes: Notes, outcome: Option<Outcome>) -> Result<bool> {
        let report = Report {
            job: self.claimed.job.clone(),
            worker_id: self.state.setup.worker_id.clone(),
            terms: self.state.setup.terms,
            began_at: self.began_at,
            run_created_at: self.claimed.run_created_at,
            handoff: self.handoff(),
            notes,
            outcome,
        };
        match self.committer.commit(report).await? {
            Verdict::Holding(job) => {
                self.claimed.job = job;
                return Ok(true);
            }
            Verdict::Released => {}
            Verdict::Lost => {
                self.is_held = false;
                tracing::info!(run = %self.key.run_id, "dropped a stage whose run was cancelled or whose lease was lost");
            }
        }
        Ok(false)
    }

    /// Keeps the run's next stage, which saves a claim, unless something else has a better right to the slot or the stage.
    fn handoff(&self) -> Handoff {
        let (job, view) = (&self.claimed.job, self.state.view.read());
        let longest = self.state.options().post_job_yield();
        if self.state.stopping.is_cancelled()
            || !view.queues.contains(&job.queue)
            || view.top_priority > Some(job.priority)
        {
            Handoff::Yield(Duration::ZERO)
        } else if job.branch == CURSOR
            && view.top_priority.is_none()
            && !longest.is_zero()
            && view.fleet.shared.contains(&job.queue)
        {
            Handoff::Yield(longest.mul_f64(rand::random()))
        } else {
            Handoff::Keep
        }
    }
}

/// Gathers a stage's input and memory, calls its code, and stores its output.
async fn call(
    state: &HostState,
    execution: &Arc<Execution>,
    previous: Option<Json>,
    input_checked: bool,
    steps: Option<Vec<StepRecord>>,
) -> StageResult<(Json, Payload)> {
    let structure = &execution.definition.structure;
    let group = structure.group_of(execution.position);
    // After a parallel group, what a claim brings is only a part of the input.
    let is_input = group == 0 || !structure.groups[group - 1].parallel;
    let input = match previous.filter(|_| is_input) {
        Some(input) => input,
        _ => Box::pin(read_input(execution, group)).await?,
    };
    if group == 0 && !input_checked {
        execution
            .definition
            .check_input(&input)
            .map_err(|misfit| StageError::permanent(misfit).code(Failure::INVALID_INPUT))?;
    }
    let read_steps = || {
        execution
            .client
            .store
            .step_records(execution.claim.run_id, execution.position as i32)
    };
    let steps = match steps {
        Some(steps) => steps,
        None => Box::pin(execution.persist(read_steps)).await?,
    };
    execution.state.lock().recorded.extend(
        steps
            .into_iter()
            .map(|record| (record.name.clone(), record)),
    );
    // Those reads may have outlasted the lease, and by now another host may have finished the stage.
    if heartbeat::is_overdue(state, execution.claim) {
        Box::pin(heartbeat::renewal(state, execution.claim)).await;
    }
    let output =
        (execution.workflow.code(execution.position).body)(input, Context(execution.clone()))
            .await?;
    let stored = execution.spill(&output).await?;
    Ok((output, stored))
}

async fn read_input(execution: &Execution, group: usize) -> StageResult<Json> {
    let structure = &execution.definition.structure;
    match group.checked_sub(1).map(|before| &structure.groups[before]) {
        Some(before) => {
            Ok(structure.join(before, &execution.outputs(before.stages.clone()).await?))
        }
        None => {
            execution
                .persist(|| execution.client.store.run_input(execution.claim.run_id))
                .await
        }
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> StageError {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    StageError::new(format_args!(
        "it panicked: {}",
        message.unwrap_or("no message")
    ))
    .code(Failure::PANIC)
}
