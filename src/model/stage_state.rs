//! How a run's stored outcomes and open jobs read as the state of each stage.

use std::collections::HashMap;

use serde::Deserialize;

use super::job::JobState;
use super::{Awaited, Failure, RunStatus, StageState, StageStatus, Structure, Timestamp};

/// A stage's recorded outcome, without its output.
#[derive(Deserialize)]
pub(crate) struct EndedStage {
    position: usize,
    attempt: u32,
    status: StageStatus,
    started_at: Option<Timestamp>,
    finished_at: Timestamp,
    worker_id: Option<String>,
    error: Option<Failure>,
}

/// What callers see of a job.
#[derive(Deserialize)]
pub(crate) struct OpenStage {
    pub position: usize,
    attempt: u32,
    pub state: JobState,
    pub started_at: Option<Timestamp>,
    pub wake_at: Option<Timestamp>,
    pub awaits: Vec<Awaited>,
    worker_id: Option<String>,
}

/// The state of every stage. `progress` is by stage id.
pub(crate) fn stage_states(
    structure: &Structure,
    run: RunStatus,
    ended: Vec<EndedStage>,
    open: &[OpenStage],
    progress: &HashMap<String, f64>,
) -> Vec<StageState> {
    // A run that is cleaning up never comes back to the stages before that.
    let cleaning_up = open
        .iter()
        .map(|job| job.position)
        .find(|position| structure.cleanup_at(*position).is_some());
    let unreached = |position| {
        if run.is_finished() || Some(position) < cleaning_up {
            StageStatus::Skipped
        } else {
            StageStatus::Pending
        }
    };
    let mut states = Vec::with_capacity(structure.stages.len());
    for (position, spec) in structure.stages.iter().enumerate() {
        let cleanup = structure.cleanup_at(position);
        let undone = cleanup.and_then(|cleanup| cleanup.undoes);
        states.push(StageState {
            stage_id: spec.id.clone(),
            stage_name: spec.name.clone(),
            // Each clean-up is a group of its own.
            group: structure.group_index(position)
                + 1
                + position.saturating_sub(structure.first_cleanup()),
            is_cleanup: cleanup.is_some(),
            undoes: undone.map(|position| structure.stages[position].id.clone()),
            status: unreached(position),
            attempts: 0,
            worker_id: None,
            started_at: None,
            duration: None,
            error: None,
            wake_at: None,
            awaits: vec![],
            awaits_messages: vec![],
            awaits_children: vec![],
            progress: None,
        });
    }

    for job in open {
        let state = &mut states[job.position];
        state.status = match job.state {
            JobState::Running => StageStatus::Running,
            JobState::Waiting if job.started_at.is_some() => StageStatus::Suspended,
            _ => StageStatus::Pending,
        };
        let has_begun = job.state == JobState::Running || job.started_at.is_some();
        state.attempts = if has_begun {
            job.attempt
        } else {
            job.attempt - 1
        };
        state.worker_id = job.worker_id.clone();
        state.started_at = job.started_at;
        state.wake_at = job.wake_at;
        state.awaits = Awaited::names(&job.awaits, Awaited::Signal);
        state.awaits_messages = Awaited::names(&job.awaits, Awaited::Message);
        state.awaits_children = Awaited::names(&job.awaits, Awaited::Children);
        state.progress = progress.get(&state.stage_id).copied();
    }
    for stage in ended {
        let state = &mut states[stage.position];
        state.status = stage.status;
        state.attempts = stage.attempt;
        state.worker_id = stage.worker_id;
        state.started_at = stage.started_at;
        state.duration = stage
            .started_at
            .map(|at| stage.finished_at.millis_since(at));
        state.error = stage.error;
    }
    for (position, cleanup) in structure.cleanups() {
        if let Some(undone) = cleanup.undoes
            && states[position].status == StageStatus::Completed
        {
            states[undone].status = StageStatus::Undone;
        }
    }
    states
}
