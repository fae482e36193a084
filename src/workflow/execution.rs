//! One execution of a stage: what its [`Context`](super::Context) and the host that drives it share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{StageError, StageResult, Workflow};
use crate::memory::{Budget, Reservation};
use crate::model::job::{Job, Notes, Outcome, StepRecord};
use crate::model::{Definition, Failure, Json, Payload, Timestamp, limits};
use crate::store::jobs::ClaimKey;
use crate::{Client, Result};

/// What stays the same from stage to stage under one claim.
pub(crate) struct Assignment {
    pub client: Arc<Client>,
    pub claim: ClaimKey,
    pub definition: Arc<Definition>,
    pub workflow: Workflow,
    pub run_config: Option<Json>,
    pub suspend_fallback: Duration,
    pub output_budget: Budget,
}

/// It dereferences to its [`Assignment`].
pub(crate) struct Execution {
    assignment: Arc<Assignment>,
    pub position: usize,
    pub attempt: u32,
    pub interrupted: bool,
    /// Cancelled when the execution is over, for whatever reason.
    pub ended: CancellationToken,
    /// There are notes to write.
    pub noted: Notify,
    /// A step waits for its record to be written.
    pub urgent: Notify,
    /// The stage may have nothing left to do but wait.
    pub idle: Notify,
    /// What must end before the host reports the execution or stops.
    pub cleanups: TaskTracker,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub notes: Notes,
    /// The steps that go on once `notes` is written.
    pub on_written: Vec<oneshot::Sender<()>>,
    /// What earlier executions recorded, by name.
    pub recorded: HashMap<String, StepRecord>,
    pub step_names: HashSet<String>,
    pub log_bytes: usize,
    pub annotation_bytes: usize,
    /// Steps and reads under way. The stage is not suspended until they are done.
    pub busy: usize,
    pub waits: HashMap<String, Wait>,
    pub output_room: Option<Reservation>,
}

/// What a parked step waits for.
pub(crate) struct Wait {
    pub wake_at: Option<Timestamp>,
    pub is_signal: bool,
    pub is_new: bool,
}

/// Undoes something in the [`State`] when the future that holds it ends or is dropped.
pub(super) struct Undo<'a, F: FnMut(&mut State)>(&'a Execution, F);

impl<F: FnMut(&mut State)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.1(&mut self.0.state.lock());
        self.0.idle.notify_one();
    }
}

impl std::ops::Deref for Execution {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Execution {
    pub fn new(assignment: Arc<Assignment>, job: &Job) -> Arc<Self> {
        let (position, attempt, interrupted) =
            (job.position as usize, job.attempt as u32, job.interrupted);
        let (ended, noted, urgent, idle, state) = Default::default();
        Arc::new(Self {
            assignment,
            position,
            attempt,
            interrupted,
            ended,
            noted,
            urgent,
            idle,
            cleanups: TaskTracker::new(),
            state,
        })
    }

    pub fn stage_id(&self) -> &str {
        &self.definition.structure.stages[self.position].id
    }

    /// Resolves once all that is left of the stage is waiting.
    pub async fn suspended(&self) -> Outcome {
        loop {
            self.idle.notified().await;
            // Concurrent steps that are ready to start get to do so first.
            tokio::task::yield_now().await;
            let state = self.state.lock();
            if state.busy == 0 && !state.waits.is_empty() {
                return Outcome::Suspended {
                    wake_at: state.waits.values().filter_map(|wait| wait.wake_at).min(),
                    awaits: state
                        .waits
                        .iter()
                        .filter(|(_, wait)| wait.is_signal)
                        .map(|(name, _)| name.clone())
                        .collect(),
                    is_new: state.waits.values().any(|wait| wait.is_new),
                };
            }
        }
    }

    pub(super) fn busy(&self) -> Undo<'_, impl FnMut(&mut State)> {
        self.state.lock().busy += 1;
        Undo(self, |state: &mut State| state.busy -= 1)
    }

    /// Never resolves: the host drops the stage, and runs it again from the top when the wait may be over.
    pub(super) async fn park<T>(&self, name: &str, wait: Wait) -> T {
        self.state.lock().waits.insert(name.into(), wait);
        let _unpark = Undo(self, |state: &mut State| {
            state.waits.remove(name);
        });
        self.idle.notify_one();
        std::future::pending().await
    }

    /// Makes a call to the database or the blob store until it gets through, so that an outage costs no attempt.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn() -> F,
    ) -> StageResult<T> {
        let _busy = self.busy();
        let mut pause = Duration::from_millis(100);
        loop {
            match call().await {
                Err(error) if error.is_transient() && !self.ended.is_cancelled() => {
                    tracing::warn!(%error, "trying again")
                }
                answer => return Ok(answer?),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    /// `value` as it is to be stored.
    pub async fn spill(&self, value: &Json) -> StageResult<Payload> {
        if value.as_str().len() <= limits::INLINE_BYTES {
            return Ok(Payload::Inline(value.clone()));
        }
        Box::pin(self.put_blob(value.as_str().as_bytes()))
            .await
            .map(Payload::Blob)
    }

    /// Stores `data`, and returns its key.
    pub(super) async fn put_blob(&self, data: &[u8]) -> StageResult<String> {
        self.persist(|| self.client.blobs.put(self.claim, data))
            .await?
            .ok_or_else(claim_lost)
    }

    /// The outputs of the completed stages at `positions`. Together they are one payload, and have its limit.
    pub async fn outputs(&self, positions: std::ops::Range<usize>) -> StageResult<Vec<Json>> {
        let Client { store, blobs, .. } = &*self.client;
        let (mut outputs, mut bytes) = (vec![], 0);
        for stored in self
            .persist(|| store.stage_outputs(self.claim.run_id, positions.clone()))
            .await?
        {
            let output = self.persist(|| blobs.resolve(&stored)).await?;
            bytes += output.as_str().len();
            if bytes > limits::PAYLOAD_BYTES {
                let too_large = limits::too_large(
                    "the output of the parallel group before it",
                    limits::PAYLOAD_BYTES,
                );
                return Err(StageError::permanent(too_large).code(Failure::INVALID_INPUT));
            }
            outputs.push(output);
        }
        Ok(outputs)
    }
}

/// For a stage that finds out by itself. Nothing that it reports will be recorded.
pub(super) fn claim_lost() -> StageError {
    StageError::new("the stage's claim has ended")
}
