//! Executing one stage: getting its input, supervising its code, and storing its output.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Slot, linger::linger};
use crate::host::{heartbeat, status::panic_message};
use crate::model::report::Outcome;
use crate::model::{Failure, Input, Json, Known, Span, StepRecord, limits};
use crate::workflow::execution::{Execution, Stored, UnreadInput};
use crate::{Context, StageError, StageResult, telemetry};

/// A stage that ends within this time is written once, with its start. Logs wait as long for
/// company.
const NOTE_DELAY: Duration = Duration::from_millis(50);
/// How long a large input waits in its slot for memory. Then its job is put off for longer, so
/// that the slot does other work, another host may take the job, and its lease's cap does not run.
const MEMORY_WAIT: Duration = Duration::from_secs(5);

/// An end that is not a stage's output.
enum Stop {
    Failed(StageError),
    /// One that the stage's code did not come to by itself.
    Otherwise(Outcome),
}

impl From<StageError> for Stop {
    fn from(error: StageError) -> Self {
        Self::Failed(error)
    }
}

impl Slot {
    /// Executes one stage, and leaves its output for the next.
    pub(super) async fn execute(&mut self, execution: &Arc<Execution>) -> Outcome {
        let ended = self.run_to_output(execution).await;
        execution.end();
        if !execution.cleanups.is_empty() {
            self.state.claims.lock().cleaning_up += 1;
            execution.cleanups.close();
            execution.cleanups.wait().await;
            self.state.claims.lock().cleaning_up -= 1;
        }
        execution.close_notes();
        match ended {
            Ok(Stored { payload, value }) => {
                let position = execution.position;
                self.claimed.latest = value.map(|output| Known::StageOutput { position, output });
                Outcome::Completed(payload)
            }
            Err(Stop::Failed(error)) => self.failed(execution, error),
            Err(Stop::Otherwise(outcome)) => outcome,
        }
    }

    // What only some stages need is boxed, so that the many others do not carry its size.
    async fn run_to_output(&mut self, execution: &Arc<Execution>) -> Result<Stored, Stop> {
        self.began_at = self.state.store().now();
        let input = self.prepare(execution).await?;

        let began = Instant::now();
        let call = || (execution.code().body)(input, Context(execution.clone()));
        let body = catch_unwind(AssertUnwindSafe(call)).map_err(panicked)?;
        let mut body = AssertUnwindSafe(body)
            .catch_unwind()
            .map(|ended| ended.map_err(panicked)?);
        let output = match futures::poll!(&mut body) {
            Poll::Ready(ended) => ended?,
            Poll::Pending => return Box::pin(self.supervise(execution, began, body)).await,
        };
        if output.as_str().len() <= limits::INLINE_BYTES {
            return Ok(execution.store_value(output).await?);
        }
        Box::pin(self.supervise(execution, began, std::future::ready(Ok(output)))).await
    }

    /// Gets the stage's input and its recorded steps.
    async fn prepare(&mut self, execution: &Execution) -> Result<Json, Stop> {
        let source = execution.definition.structure.input_of(execution.position);
        let known = self
            .claimed
            .latest
            .take()
            .and_then(|known| source.find_in(known));
        let is_own = |step: &mut StepRecord| step.position as usize == execution.position;
        let steps = self
            .claimed
            .steps
            .as_mut()
            .map(|steps| steps.extract_if(.., is_own).collect());
        let input = match (known, steps) {
            (Some(input), Some(steps))
                if !self.may_be_renewed(execution)
                    && !heartbeat::is_overdue(&self.state, self.key) =>
            {
                execution.load_steps(Some(steps)).await?;
                input
            }
            (known, steps) => {
                let reading = Box::pin(self.read_for_stage(execution, known, steps));
                let unbegun = Outcome::Deferred(Duration::ZERO);
                let input = until_aborted(&self.abort, unbegun, reading).await?;
                self.began_at = self.state.store().now();
                input
            }
        };
        if matches!(source, Input::Run) && !self.claimed.input_checked {
            let checked = execution.definition.check_input(&input);
            checked.map_err(|wrong| StageError::permanent(wrong).code(Failure::INVALID_INPUT))?;
        }
        Ok(input)
    }

    /// Only a redrive gives a stage new idempotency keys, and that marks the job as having steps.
    fn may_be_renewed(&self, execution: &Execution) -> bool {
        self.claimed.job.has_steps && execution.definition.structure.has_cleanups()
    }

    async fn read_for_stage(
        &self,
        execution: &Execution,
        known: Option<Json>,
        steps: Option<Vec<StepRecord>>,
    ) -> Result<Json, Stop> {
        let unread = match known {
            Some(input) => UnreadInput::Small(input),
            None => execution.measure_input().await?,
        };
        let input = match unread {
            UnreadInput::Small(input) => input,
            UnreadInput::Large { bytes } => {
                let room = timeout(MEMORY_WAIT, execution.make_room_for_input(bytes));
                match self.state.stopping.run_until_cancelled(room).await {
                    Some(Ok(true)) => execution.read_input().await?,
                    Some(_) => {
                        let pause = MEMORY_WAIT.mul_f64(1.0 + rand::random::<f64>());
                        return Err(Stop::Otherwise(Outcome::Deferred(pause)));
                    }
                    None => return Err(Stop::Otherwise(Outcome::Deferred(Duration::ZERO))),
                }
            }
        };
        execution.load_steps(steps).await?;
        if self.may_be_renewed(execution) {
            execution.load_renewals().await?;
        }
        // Those reads may have outlasted the lease, and by now another host may have finished the
        // stage.
        heartbeat::renewal(&self.state, self.key).await;
        Ok(input)
    }

    /// Drives a stage that takes time: writes its notes as it goes, and ends it if it must not go
    /// on.
    async fn supervise(
        &mut self,
        execution: &Execution,
        began: Instant,
        body: impl Future<Output = StageResult<Json>>,
    ) -> Result<Stored, Stop> {
        let (state, job) = (self.state.clone(), self.claimed.job.clone());
        let stage = async {
            let mut body = pin!(body);
            // A wait in place starts the timeout again, as a replay would.
            let mut resumed = began;
            let output = loop {
                let suspension = tokio::select! {
                    biased;
                    ended = &mut body => break ended?,
                    error = execution.halted() => return Err(error.into()),
                    suspension = execution.suspended() => suspension,
                    error = timed_out(execution, resumed) => return Err(error.into()),
                };
                if let Some(suspension) = linger(&state, &job, execution, began, suspension).await {
                    if let Some(failure) = &suspension.retrying {
                        telemetry::stage_failed(failure, true);
                    }
                    return Err(Stop::Otherwise(Outcome::Suspended(suspension)));
                }
                resumed = Instant::now();
            };
            // The stage has done its part, so its timeout no longer applies.
            Ok(execution.store_value(output).await?)
        };
        let abort = self.abort.clone();
        let stage = async {
            // If the claim is lost rather than the host stopping, the fence refuses this outcome.
            let ended = until_aborted(&abort, Outcome::HandedBack, stage).await;
            execution.end();
            ended
        };
        let (ended, ()) = tokio::join!(stage, self.write_notes(execution));
        ended
    }

    async fn write_notes(&mut self, execution: &Execution) {
        // That the stage has begun is news too.
        let mut has_news = self.claimed.job.started_at.is_none();
        loop {
            let unhurried = async {
                if !has_news {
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
            has_news = false;
            let page = execution.take_page();
            match self.write(page.notes, None).await {
                Ok(true) => execution.mark_written(page.on_written),
                Ok(false) => return self.abort.cancel(),
                Err(error) => self.state.log_failure("record a stage's notes", &error),
            }
        }
    }
}

/// Awaits `work`, in which a blob store of the user's may panic. An abort ends it with `outcome`.
async fn until_aborted<T>(
    abort: &CancellationToken,
    outcome: Outcome,
    work: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    tokio::select! {
        biased;
        ended = AssertUnwindSafe(work).catch_unwind() => ended.map_err(panicked)?,
        () = abort.cancelled() => Err(Stop::Otherwise(outcome)),
    }
}

async fn timed_out(execution: &Execution, began: Instant) -> StageError {
    let Some(timeout) = execution.code().timeout else {
        return std::future::pending().await;
    };
    execution.outlasts(began, timeout).await;
    let message = format!("it took longer than its timeout of {}", Span(timeout));
    StageError::new(message).code(Failure::TIMEOUT)
}

fn panicked(panic: Box<dyn Any + Send>) -> StageError {
    StageError::new(format_args!("it panicked: {}", panic_message(&*panic))).code(Failure::PANIC)
}
