//! What a host reports about a job that it has claimed, and the answer that it gets.

use std::{sync::Arc, time::Duration};

use super::job::{CURSOR, Job};
use super::{Awaited, Entry, Failure, Payload, RunFacts, StepRecord, Timestamp, Usage, limits};

/// A host's own limits, which its claims store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerms {
    pub lease: Duration,
    pub cap: Option<Duration>,
}

/// What a stage has noted since its host's last write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub entries: Vec<(Timestamp, Entry)>,
    pub steps: Vec<StepRecord>,
    pub usage: Usage,
    /// The stage's condition does not hold, and its output is only its input.
    pub is_skipped: bool,
}

impl Notes {
    pub fn create_children(&self) -> bool {
        self.steps.iter().any(|step| step.kind.has_children())
    }

    /// Whether a step has ended.
    pub fn show_progress(&self) -> bool {
        self.steps.iter().any(|step| step.finished_at.is_some())
    }
}

/// How an execution of a stage ended.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Completed(Payload),
    Failed {
        failure: Failure,
        retry_in: Option<Duration>,
    },
    Suspended(Suspension),
    /// The host is stopping.
    HandedBack,
    /// The host has not begun the stage, and will not now.
    Deferred(Duration),
}

/// What a stage with nothing else to do waits for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Suspension {
    pub wake_at: Option<Timestamp>,
    pub awaits: Vec<Awaited>,
    /// False when the stage only looked again at waits that it had already begun.
    pub is_new: bool,
    /// A step has just failed so, and waits to be tried again.
    pub retrying: Option<Failure>,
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
    pub run: RunFacts,
    pub notes: Notes,
    /// `None` while the stage goes on.
    pub outcome: Option<Outcome>,
    pub handoff: Handoff,
    /// The outcome may end a run that has clean-ups, or is that of one.
    pub leads_to_cleanup: bool,
}

impl Report {
    /// About how many bytes it takes to write.
    pub fn bytes(&self) -> usize {
        let entries: usize = self
            .notes
            .entries
            .iter()
            .map(|(_, entry)| entry.bytes())
            .sum();
        let steps: usize = self.notes.steps.iter().map(StepRecord::bytes).sum();
        let outcome = match &self.outcome {
            Some(Outcome::Completed(Payload::Inline(output))) => output.as_str().len(),
            Some(Outcome::Failed { .. }) => limits::MESSAGE_BYTES,
            _ => 0,
        };
        entries + steps + outcome
    }

    /// Whether the host has begun to execute the stage.
    pub fn has_begun(&self) -> bool {
        !matches!(self.outcome, Some(Outcome::Deferred(_)))
            && self.awaits() != [Awaited::AllChildren]
    }

    pub fn awaits(&self) -> &[Awaited] {
        match &self.outcome {
            Some(Outcome::Suspended(suspension)) => &suspension.awaits,
            _ => &[],
        }
    }

    /// Whether the rule needs more than the job as the host knows it: the other stages' outcomes,
    /// what has come so far, or the cost that children have added.
    pub fn needs_lock(&self) -> bool {
        self.job.branch != CURSOR
            || self.leads_to_cleanup
            || !self.awaits().is_empty()
            || self.job.has_children
            || self.notes.create_children()
    }
}

/// What a report leaves the host with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ClaimState {
    /// The claim goes on, with the same stage or the next.
    Holding(Job),
    /// The report was recorded, and the claim is over.
    Released,
    /// The claim was no longer this host's, and nothing was recorded.
    Lost,
}
