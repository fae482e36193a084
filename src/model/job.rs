//! A job: the open work on one stage of a run. `migrations/` says what each field means.

use serde::Deserialize;
use uuid::Uuid;

use super::{Awaited, DefinitionId, Ending, Queue, RunId, Timestamp, Usage};

/// The branch of a run's cursor.
pub(crate) const CURSOR: i32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub(crate) enum JobState {
    Scheduled,
    Held,
    Ready,
    Suspect,
    Running,
    Waiting,
    Joining,
}

/// A row of the `job` table, less the event counter, which only the database moves.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub run_id: RunId,
    pub branch: i32,
    pub queue: Queue,
    pub definition_id: DefinitionId,
    pub state: JobState,
    pub position: i32,
    pub attempt: i32,
    pub forgiven_attempts: i32,
    pub losses: i32,
    pub writes: i32,
    pub open_branches: i32,
    pub priority: i16,
    pub has_steps: bool,
    pub interrupted: bool,
    pub begun: bool,
    pub cost: i64,
    pub tokens: i64,
    /// Names the claim on it, while it is running.
    pub claim_token: Option<i64>,
    pub started_at: Option<Timestamp>,
    pub wake_at: Option<Timestamp>,
    pub lease_until: Option<Timestamp>,
    pub cap_at: Option<Timestamp>,
    pub host_id: Option<Uuid>,
    pub awaits: Vec<Awaited>,
    pub has_children: bool,
    /// Set while the run's clean-ups are under way.
    pub ending: Option<Box<Ending>>,
    /// It is never written from here.
    pub is_child: bool,
}

/// What a write must match: the claim's token, and how many writes it has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fence {
    pub token: i64,
    pub writes: i32,
}

impl Job {
    /// From this many lost leases on, a job runs apart from other suspects.
    pub const SUSPECT_LOSSES: i32 = 2;
    /// A suspect may lose three more before it is judged to be the cause.
    pub const MAX_LOSSES: i32 = Self::SUSPECT_LOSSES + 3;

    pub fn fence(&self) -> Option<Fence> {
        self.claim_token.map(|token| Fence {
            token,
            writes: self.writes,
        })
    }

    pub fn usage(&self) -> Usage {
        Usage {
            cost: self.cost,
            tokens: self.tokens,
        }
    }

    /// How many attempts have begun.
    pub fn attempts_begun(&self) -> i32 {
        self.attempt - i32::from(self.started_at.is_none() && self.state != JobState::Running)
    }

    /// Which attempt this is since the stage last made progress, from 1. Its retry policy goes by
    /// this.
    pub fn attempt_since_progress(&self) -> u32 {
        (self.attempt - self.forgiven_attempts).max(1) as u32
    }

    /// Starts the counts of failed attempts and of lost leases again.
    pub fn note_progress(&mut self) {
        self.forgiven_attempts = self.attempt - 1;
        self.losses = 0;
    }

    /// Ends any claim or wait, and puts the job in `state`.
    pub fn release(&mut self, state: JobState) {
        self.state = if state == JobState::Ready && self.losses >= Self::SUSPECT_LOSSES {
            JobState::Suspect
        } else {
            state
        };
        self.claim_token = None;
        self.host_id = None;
        self.lease_until = None;
        self.cap_at = None;
        self.wake_at = None;
        self.awaits.clear();
    }

    /// Points the job at a stage that has not been tried.
    pub fn begin_stage(&mut self, position: usize) {
        self.position = position as i32;
        self.attempt = 1;
        self.forgiven_attempts = 0;
        self.losses = 0;
        self.started_at = None;
        self.interrupted = false;
    }
}

/// Names one claim for as long as it lasts, from stage to stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimKey {
    pub run_id: RunId,
    pub branch: i32,
    pub token: i64,
}

/// What the rule needs of a run beside its jobs. It never changes.
#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub(crate) struct RunFacts {
    pub created_at: Timestamp,
    pub idempotency_key: Option<std::sync::Arc<str>>,
}
