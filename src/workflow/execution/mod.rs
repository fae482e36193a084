//! One execution of a stage: what its [`Context`](super::Context) and the host that drives it
//! share.
//!
//! `steps` is the protocol that every front end drives. A step that has begun ends through
//! `open_step`, `signals`, `children` or `race`, and `waits` tells when the stage only waits. `notes`
//! gathers what is to be written, `payloads` moves large values within the host's memory, and `calls`
//! gets through outages.

mod calls;
mod children;
mod notes;
mod nudges;
mod open_step;
mod payloads;
mod race;
mod signals;
mod steps;
mod waits;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::children::MapOptions;
pub(crate) use self::nudges::Nudges;
pub(crate) use self::open_step::OpenStep;
pub(crate) use self::payloads::{PayloadMemory, Stored, UnreadInput};
pub(crate) use self::race::{Lane, OpenRace};
pub(super) use self::steps::invalid;
pub(crate) use self::steps::{Begun, StepPlace, StepRequest};
use super::{SharedState, StageCode, StageError, StageResult, Workflow};
use crate::blob::Blobs;
use crate::memory::Reservation;
use crate::model::job::{ClaimKey, Job};
use crate::model::{Definition, Ending, Json, Labels};
use crate::store::Store;

/// What a host gives all its stages.
pub(crate) struct Services {
    pub store: Store,
    pub blobs: Blobs,
    pub memory: PayloadMemory,
    pub shared_state: SharedState,
    pub nudges: Nudges,
    /// For each workflow that the host serves, the version that its children get.
    pub offered_versions: HashMap<String, String>,
    pub suspend_fallback: Duration,
    pub max_attempts: u32,
}

/// What stays the same from stage to stage under one claim.
pub(crate) struct Assignment {
    pub services: Arc<Services>,
    pub claim: ClaimKey,
    pub definition: Arc<Definition>,
    pub workflow: Workflow,
    pub run_config: Option<Json>,
}

/// It dereferences to its [`Assignment`].
pub(crate) struct Execution {
    assignment: Arc<Assignment>,
    pub position: usize,
    pub attempt: u32,
    pub interrupted: bool,
    /// How the run ends, if this is one of its clean-ups.
    ending: Option<Box<Ending>>,
    /// How often the stage has been undone and redriven, if ever.
    pub renewals: OnceLock<i64>,
    /// The run is known to be marked as a parent.
    has_children: AtomicBool,
    /// The slot's own.
    task: Option<tokio::task::Id>,
    /// Cancelled when the execution is over, for whatever reason.
    pub ended: CancellationToken,
    /// What must end before the host reports the execution or stops.
    pub cleanups: TaskTracker,
    /// There are notes to write.
    pub noted: Notify,
    /// A step waits for its record to be written.
    pub urgent: Notify,
    /// The stage may have nothing left to do but wait.
    idle: Notify,
    halted: SetOnce<StageError>,
    state: Mutex<ExecutionState>,
}

#[derive(Default)]
struct ExecutionState {
    notebook: notes::Notebook,
    steps: steps::Steps,
    waits: waits::Parking,
    calls: calls::Calls,
    input_room: Option<Reservation>,
    output_room: Option<Reservation>,
}

impl std::ops::Deref for Execution {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

impl Execution {
    pub fn new(assignment: Arc<Assignment>, job: &Job) -> Arc<Self> {
        Arc::new(Self {
            assignment,
            position: job.position as usize,
            attempt: job.attempt as u32,
            interrupted: job.interrupted,
            ending: job.ending.clone(),
            renewals: OnceLock::new(),
            has_children: job.has_children.into(),
            task: tokio::task::try_id(),
            ended: CancellationToken::new(),
            cleanups: TaskTracker::new(),
            noted: Notify::new(),
            urgent: Notify::new(),
            idle: Notify::new(),
            halted: SetOnce::new(),
            state: Mutex::default(),
        })
    }

    pub fn stage_id(&self) -> &str {
        &self.definition.structure.stages[self.position].id
    }

    pub fn code(&self) -> &StageCode {
        self.workflow.code(self.position)
    }

    /// Reads what its idempotency keys depend on.
    pub async fn load_renewals(&self) -> StageResult<()> {
        let read = || self.store().renewals(self.claim.run_id, self.stage_id());
        let count = self.persist(read).await?;
        if count > 0 {
            let _ = self.renewals.set(count);
        }
        Ok(())
    }

    pub async fn labels(&self) -> StageResult<Labels> {
        self.persist(|| self.store().run_labels(self.claim.run_id))
            .await
    }

    /// Marks it as over, and gives its memory back even if the stage has left a task with its
    /// context.
    pub fn end(&self) {
        self.ended.cancel();
        let mut state = self.state.lock();
        state.input_room = None;
        state.output_room = None;
    }

    fn store(&self) -> &Store {
        &self.services.store
    }

    /// Has `undo` change the state when the guard is dropped, as it is with the future that holds
    /// it.
    fn on_drop<F: FnMut(&mut ExecutionState)>(&self, undo: F) -> Undo<'_, F> {
        Undo {
            execution: self,
            undo,
        }
    }
}

struct Undo<'a, F: FnMut(&mut ExecutionState)> {
    execution: &'a Execution,
    undo: F,
}

impl<F: FnMut(&mut ExecutionState)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        (self.undo)(&mut self.execution.state.lock());
        self.execution.idle.notify_one();
    }
}

/// For a stage that finds out by itself. Nothing that it reports will be recorded.
pub(super) fn claim_lost() -> StageError {
    StageError::new("the stage's claim has ended")
}
