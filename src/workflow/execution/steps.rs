//! The protocol of durable steps. A front end [begins](Execution::begin) a step, and unless it has
//! already ended, [finishes](OpenStep::finish) it with what its code gave, or waits in it with
//! another method of [`OpenStep`].
//!
//! It deals in JSON alone. Replay, retries and deadlines are all here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Execution, Lane, OpenStep};
use crate::model::{Awaited, Failure, Json, StepKind, StepRecord, Timestamp, check_name, limits};
use crate::store::steps::RecordedStep;
use crate::{StageError, StageResult};

#[derive(Default)]
pub(super) struct Steps {
    /// What earlier executions recorded and this one has yet to reach, by name.
    recorded: HashMap<String, RecordedStep>,
    names: HashSet<String>,
    /// The execution has done something that none before it did.
    has_left_replay: bool,
    /// A step has ended with a failure that the stage's code got to see.
    pub has_failure: bool,
    latest_time: Timestamp,
}

impl Steps {
    pub fn is_replaying(&self) -> bool {
        !self.has_left_replay && !self.recorded.is_empty()
    }

    pub fn end_replay(&mut self) {
        self.has_left_replay = true;
    }

    /// Times that rise strictly, even if the host's clock is set back, since a redrive goes by
    /// their order.
    pub fn stamp(&mut self, now: Timestamp) -> Timestamp {
        self.latest_time = now.max(self.latest_time + Duration::from_micros(1));
        self.latest_time
    }
}

/// Where in its stage some code is running.
#[derive(Clone, Debug, Default)]
pub(crate) struct StepPlace {
    /// The steps whose bodies it is in, the outermost first.
    outer_steps: Option<Arc<[String]>>,
    /// Its lane in the innermost race that is not decided.
    pub(super) lane: Option<Lane>,
}

impl StepPlace {
    pub fn is_in_step(&self) -> bool {
        self.outer_steps.is_some()
    }

    pub fn is_inside(&self, name: &str) -> bool {
        self.names().iter().any(|outer| outer == name)
    }

    /// The place of the body of a step `name` that stands here. The steps in that decide no race.
    pub fn inside(&self, name: &str) -> Self {
        Self {
            outer_steps: Some(self.names().iter().cloned().chain([name.into()]).collect()),
            lane: None,
        }
    }

    pub fn in_lane(lane: Lane) -> Self {
        Self {
            outer_steps: None,
            lane: Some(lane),
        }
    }

    fn names(&self) -> &[String] {
        self.outer_steps.as_deref().unwrap_or_default()
    }
}

/// A step that a stage has reached.
pub(crate) struct StepRequest<'a> {
    pub name: &'a str,
    pub kind: StepKind,
    /// From when it was first reached until its deadline.
    pub lasts: Option<Duration>,
    /// Of a `receive`.
    pub channel: Option<&'a str>,
    pub place: StepPlace,
}

pub(crate) enum Begun {
    /// An earlier execution ended it so.
    Ended(StageResult<Json>),
    Open(OpenStep),
}

pub(in crate::workflow) fn invalid(message: String) -> StageError {
    StageError::permanent(message).code(Failure::INVALID_STEP)
}

impl StepRequest<'_> {
    fn check(&self) -> Result<(), String> {
        let name = self.name;
        if self.kind == StepKind::Signal {
            check_name("a signal's name", name)?;
        }
        if let Some(channel) = self.channel {
            check_name("a channel's name", channel)?;
        }
        if name.is_empty() || name.len() > limits::NAME_BYTES || name.contains('\0') {
            let most = limits::NAME_BYTES;
            return Err(format!(
                "a step's name must be 1 to {most} bytes long, without a NUL"
            ));
        }
        // The outer step's work would be done again after every suspension.
        if !matches!(self.kind, StepKind::Run | StepKind::Start) && self.place.is_in_step() {
            return Err(format!(
                "the wait {name} is inside another step; move it out of that"
            ));
        }
        Ok(())
    }

    fn awaited(&self) -> Option<Awaited> {
        match self.kind {
            StepKind::Signal => Some(Awaited::Signal(self.name.into())),
            StepKind::Receive => Some(Awaited::Message(self.channel?.into())),
            StepKind::Call | StepKind::Map => Some(Awaited::Children(self.name.into())),
            StepKind::Run | StepKind::Sleep | StepKind::Wait | StepKind::Start | StepKind::Race => {
                None
            }
        }
    }
}

impl Execution {
    /// Reads what earlier executions of the stage recorded, unless its claim has brought that.
    pub async fn load_steps(&self, brought: Option<Vec<StepRecord>>) -> StageResult<()> {
        let whole = |record| RecordedStep {
            record,
            lacks_result: false,
        };
        let recorded = match brought {
            Some(records) => records.into_iter().map(whole).collect(),
            None => {
                let read = || {
                    self.store()
                        .recorded_steps(self.claim.run_id, self.position)
                };
                Box::pin(self.persist(read)).await?
            }
        };
        let steps = &mut self.state.lock().steps;
        for step in recorded {
            let time = step.record.finished_at.unwrap_or(step.record.started_at);
            steps.latest_time = steps.latest_time.max(time);
            steps.recorded.insert(step.record.name.clone(), step);
        }
        Ok(())
    }

    /// Whether an earlier execution has recorded a step.
    #[cfg(feature = "yaml")]
    pub fn has_recorded_steps(&self) -> bool {
        !self.state.lock().steps.recorded.is_empty()
    }

    /// How many steps a replay would go through to get as far as this execution.
    pub fn step_count(&self) -> usize {
        self.state.lock().steps.names.len()
    }

    /// Begins a step. One that is to be tried again waits here for its pause to pass.
    pub async fn begin(self: &Arc<Self>, request: StepRequest<'_>) -> StageResult<Begun> {
        self.stay_within_execution().await;
        request.check().map_err(invalid)?;
        let (recorded, is_new) = self.find_or_make_record(&request).map_err(invalid)?;
        let step = OpenStep {
            execution: self.clone(),
            record: recorded.record,
            awaited: request.awaited(),
            place: request.place,
            is_new,
        };
        if step.record.finished_at.is_some() {
            return Ok(Begun::Ended(
                self.or_halt(step.recall(recorded.lacks_result)).await,
            ));
        }
        step.enter_races();
        // A redrive must know that the failure was handled, even if this step never ends.
        if is_new && self.state.lock().steps.has_failure {
            self.commit_step(step.record.clone()).await;
        }
        while let Some(at) = step.record.retry_at.filter(|at| *at > self.store().now()) {
            self.park(
                request.name,
                step.wait_until(Some(at)),
                std::future::pending(),
            )
            .await;
        }
        Ok(Begun::Open(step))
    }

    /// The step's record, and whether it is new.
    fn find_or_make_record(
        &self,
        request: &StepRequest<'_>,
    ) -> Result<(RecordedStep, bool), String> {
        let StepRequest { name, kind, .. } = *request;
        let state = &mut *self.state.lock();
        if !state.steps.names.insert(name.into()) {
            return Err(format!(
                "two steps are named {name}; in a loop, put the index in the name"
            ));
        } else if state.steps.names.len() > limits::STEPS {
            return Err(format!("a stage may have at most {} steps", limits::STEPS));
        }
        let found = match state.steps.recorded.remove(name) {
            Some(recorded) if recorded.record.kind != kind => {
                let was = recorded.record.kind;
                return Err(format!(
                    "step {name} was recorded as a {was} step, and is now a {kind} step"
                ));
            }
            Some(recorded) => {
                state.notebook.drop_repeats();
                (recorded, false)
            }
            None => {
                state.steps.end_replay();
                state.notebook.keep_maybe_repeats();
                let started_at = state.steps.stamp(self.store().now());
                let record = StepRecord {
                    position: self.position as i32,
                    name: name.into(),
                    kind,
                    started_at,
                    deadline: request.lasts.map(|lasts| started_at + lasts),
                    finished_at: None,
                    result: None,
                    error: None,
                    failures: 0,
                    retry_at: None,
                };
                (
                    RecordedStep {
                        record,
                        lacks_result: false,
                    },
                    true,
                )
            }
        };
        state.waits.open(name);
        Ok(found)
    }
}
