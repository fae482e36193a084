//! Why an open run is not executing.

use serde::{Deserialize, Serialize};

use super::job::JobState;
use super::stage_state::OpenStage;
use super::{Awaited, Definition, RunId, Timestamp};

/// What an open run that is not executing waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WaitingFor {
    /// The kind of wait, for programs.
    pub reason: WaitReason,
    /// The details, for people.
    pub message: String,
}

/// A kind of wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum WaitReason {
    /// Its start time has not come.
    StartTime,
    /// Its workflow's `maxConcurrentRuns` is reached.
    Limit,
    /// No live worker serves its version.
    Worker,
    /// No worker has taken it yet.
    Slot,
    /// A stage awaits a signal.
    Signal,
    /// A stage awaits a message.
    Message,
    /// A stage awaits the end of child runs.
    Children,
    /// A stage sleeps, or waits for its next poll or attempt.
    Timer,
}

/// What outside a run decides whether it can go on.
#[derive(Debug, Deserialize)]
pub(crate) struct Surroundings {
    pub now: Timestamp,
    pub is_served: bool,
    /// Present if its workflow's limit is reached, and the run has no place under it.
    pub limit: Option<LimitUse>,
}

/// A limit that is reached.
#[derive(Debug, Deserialize)]
pub(crate) struct LimitUse {
    pub runs: i32,
    /// A run that has a place, if possible one that nothing serves.
    pub holder: RunId,
    pub holder_version: String,
    pub holder_is_served: bool,
}

impl WaitingFor {
    /// What a run waits for, none of whose `open` stages is executing.
    pub(crate) fn find(
        definition: &Definition,
        open: &[OpenStage],
        around: &Surroundings,
    ) -> Option<Self> {
        let is_due = |job: &OpenStage| match job.wake_at {
            Some(at) => at <= around.now,
            None => job.state != JobState::Waiting,
        };
        let stage_id = |job: &OpenStage| &definition.structure.stages[job.position].id;
        let start_at = open
            .iter()
            .find(|job| job.state == JobState::Scheduled && !is_due(job));

        let (reason, message) = if let Some(at) = start_at.and_then(|job| job.wake_at) {
            (WaitReason::StartTime, format!("its start time, {at}"))
        } else if open
            .iter()
            .any(|job| job.state == JobState::Scheduled && job.wake_at.is_none())
        {
            (
                WaitReason::Limit,
                "its turn among the children of its parent's map".into(),
            )
        } else if open.iter().any(is_due) {
            why_not_taken(definition, around)
        } else if let Some(job) = open.iter().find(|job| !job.awaits.is_empty()) {
            let (reasons, words): (Vec<_>, Vec<_>) = job.awaits.iter().map(describe).unzip();
            (
                reasons[0],
                format!("{}, in stage {}", words.join(" or "), stage_id(job)),
            )
        } else {
            let job = open.iter().min_by_key(|job| job.wake_at)?;
            let what = if job.started_at.is_some() {
                "a timer"
            } else {
                "the next attempt"
            };
            (
                WaitReason::Timer,
                format!("{what} of stage {}, at {}", stage_id(job), job.wake_at?),
            )
        };
        Some(Self { reason, message })
    }
}

fn describe(awaited: &Awaited) -> (WaitReason, String) {
    match awaited {
        Awaited::Signal(name) => (WaitReason::Signal, format!("the signal {name}")),
        Awaited::Message(channel) => (WaitReason::Message, format!("a message on {channel}")),
        Awaited::Children(step) => (WaitReason::Children, format!("the children of step {step}")),
        Awaited::AllChildren => (
            WaitReason::Children,
            "the end of its cancelled children".into(),
        ),
    }
}

fn why_not_taken(definition: &Definition, around: &Surroundings) -> (WaitReason, String) {
    let workflow = &definition.pair.workflow;
    match &around.limit {
        Some(limit) => {
            let mut message = format!(
                "a place under maxConcurrentRuns of {workflow}, which is {}; run {} has one",
                limit.runs, limit.holder
            );
            if !limit.holder_is_served {
                message += &format!(
                    ", and no live worker serves its version {}: start one, or move or cancel that run",
                    limit.holder_version
                );
            }
            (WaitReason::Limit, message)
        }
        None if around.is_served => (WaitReason::Slot, "a free slot".into()),
        None => (
            WaitReason::Worker,
            format!("a worker that serves {}", definition.pair),
        ),
    }
}
