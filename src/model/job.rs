//! A job, and what a host reports about one. `migrations/` says what each field means.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{DefinitionId, Entry, Failure, Payload, RunId, StepKind, Timestamp, Usage, limits};

/// A definition's id, or for a gate run minus the id of its revision.
pub(crate) type Queue = i32;

/// The branch of a run's cursor.
pub(crate) const CURSOR: i32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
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
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Job {
    pub run_id: RunId,
    pub branch: i32,
    pub queue: Queue,
    pub definition_id: DefinitionId,
    pub state: JobState,
    pub position: i32,
    pub attempt: i32,
    pub losses: i32,
    pub writes: i32,
    pub open_branches: i32,
    pub priority: i16,
    pub has_steps: bool,
    pub interrupted: bool,
    pub begun: bool,
    pub cost: i64,
    pub tokens: i64,
    pub token: Option<i64>,
    pub started_at: Option<Timestamp>,
    pub wake_at: Option<Timestamp>,
    pub lease_until: Option<Timestamp>,
    pub cap_at: Option<Timestamp>,
    pub host_id: Option<Uuid>,
    pub awaits: Vec<String>,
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
        self.token.map(|token| Fence {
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

    /// Ends any claim or wait, and puts the job in `state`.
    pub fn release(&mut self, state: JobState) {
        self.state = if state == JobState::Ready && self.losses >= Self::SUSPECT_LOSSES {
            JobState::Suspect
        } else {
            state
        };
        (
            self.token,
            self.host_id,
            self.lease_until,
            self.cap_at,
            self.wake_at,
        ) = (None, None, None, None, None);
        self.awaits.clear();
    }

    /// Points the job at a stage that has not been tried.
    pub fn begin_stage(&mut self, position: usize) {
        (self.position, self.attempt, self.losses, self.started_at) = (position as i32, 1, 0, None);
        self.interrupted = false;
    }
}

/// A host's own limits, which its claims store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerms {
    pub lease: Duration,
    pub cap: Option<Duration>,
}

/// A durable step, as stored.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct StepRecord {
    pub position: i32,
    pub name: String,
    pub kind: StepKind,
    pub started_at: Timestamp,
    pub deadline: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// A finished wait without one has timed out.
    pub result: Option<Payload>,
}

/// What a stage has noted since its host's last write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub entries: Vec<(Timestamp, Entry)>,
    pub steps: Vec<StepRecord>,
    pub usage: Usage,
}

/// How an execution of a stage ended.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Completed(Payload),
    Failed {
        failure: Failure,
        retry_in: Option<Duration>,
    },
    /// `is_new` is false when the stage only looked again at a wait that it had already begun.
    Suspended {
        wake_at: Option<Timestamp>,
        awaits: Vec<String>,
        is_new: bool,
    },
    /// The host is stopping.
    HandedBack,
    /// The host cannot run this version.
    Deferred(Duration),
}

/// Who gets the run's next stage, if that is a single one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Handoff {
    /// This host, under the same claim.
    Keep,
    /// Any host; this one only after the pause.
    Yield(Duration),
}

/// One write of a host about a job that it has claimed.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    /// The job as the host last knew it.
    pub job: Job,
    pub worker_id: Arc<str>,
    pub terms: LeaseTerms,
    pub began_at: Timestamp,
    pub run_created_at: Timestamp,
    pub notes: Notes,
    /// `None` while the stage goes on.
    pub outcome: Option<Outcome>,
    pub handoff: Handoff,
}

impl Report {
    /// Whether it has so many notes that a batch of its like could be too much for one statement.
    pub fn is_heavy(&self) -> bool {
        let entries = self.notes.entries.iter().map(|(_, entry)| entry.bytes());
        let results = self
            .notes
            .steps
            .iter()
            .filter_map(|step| Some(step.result.as_ref()?.inline()?.as_str().len()));
        entries.chain(results).sum::<usize>() > 2 * limits::INLINE_BYTES
    }

    /// Whether the rule needs more than the job itself: a parallel group's other stages, or the signals sent so far.
    pub fn needs_lock(&self) -> bool {
        self.job.branch != CURSOR
            || matches!(&self.outcome, Some(Outcome::Suspended { awaits, .. }) if !awaits.is_empty())
    }
}

/// What a report leaves the host with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// The claim goes on, with the same stage or the next.
    Holding(Job),
    /// The report was recorded, and the claim is over.
    Released,
    /// The claim was no longer this host's, and nothing was recorded.
    Lost,
}
