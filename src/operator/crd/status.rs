//! The status of a `WorkflowHostPool`. Its doc comments are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::model::Pair;

/// What the operator last saw of the pool.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
// Without it, kstatus takes a pool that no operator has seen for one that is ready.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub(crate) struct PoolStatus {
    /// The generation of the spec that this status describes, or -1 if no operator has seen the
    /// pool.
    #[serde(default)]
    pub observed_generation: i64,
    /// The Lease of the operator that wrote this, as `namespace/name`. While nobody holds it, the
    /// status is stale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_lease: Option<String>,
    /// The pods of the current revision, or before there is one, of the candidate.
    #[serde(default)]
    pub replicas: u32,
    /// How many of those are ready.
    #[serde(default)]
    pub ready_replicas: u32,
    /// The ready pods of all revisions.
    #[serde(default)]
    pub ready_pods: u32,
    /// Selects the pods that `replicas` counts, for a HorizontalPodAutoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The revision that gets new runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_revision: Option<String>,
    /// The revision that the spec describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_revision: Option<String>,
    /// The step that a candidate is at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<StepStatus>,
    /// Every revision whose template is kept, newest first.
    #[serde(default)]
    pub revisions: Vec<RevisionStatus>,
    /// Open runs of this pool's workflows that nothing can execute.
    #[serde(default)]
    pub unserved: Vec<OpenRuns>,
    /// How many those are in all.
    #[serde(default)]
    pub unserved_runs: u64,
    /// The health of event delivery, if there is a sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_sink: Option<SinkSummary>,
    /// The worker pods, unhealthy ones first, at most 50.
    #[serde(default)]
    pub hosts: Vec<HostStatus>,
    /// Ready, Reconciling, Stalled, DatabaseReachable, VersionsServed and EventSinkHealthy.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl PoolStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    pub fn is(&self, kind: ConditionType) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition.status == Truth::True)
    }

    pub fn revision(&self, name: &str) -> Option<&RevisionStatus> {
        self.revisions.iter().find(|revision| revision.name == name)
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub(crate) struct StepStatus {
    /// The step's number, from 1.
    pub step: u32,
    /// How many steps there are.
    pub steps: u32,
    /// The candidate's share at this step.
    pub percent: u32,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RevisionStatus {
    /// The revision's name, which its pods have as the label `hostpool.dev/revision`.
    pub name: String,
    /// Candidate, Current, Draining, Parked, Drained or Failed.
    pub phase: Phase,
    /// Why it has the pods that it has.
    pub reason: String,
    /// Its image.
    pub image: String,
    /// How many pods it should have.
    pub replicas: u32,
    /// How many of its pods are ready.
    pub ready_replicas: u32,
    /// Further pods, which take no more work and go once their stages have ended.
    #[serde(default)]
    pub finishing_replicas: u32,
    /// The workflow versions that its workers registered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serves: Vec<Pair>,
    /// The versions that only this old revision is left to run, and that have open runs or get new
    /// ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<OpenRuns>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    Candidate,
    Current,
    Draining,
    Parked,
    Drained,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Candidate,
        Self::Current,
        Self::Draining,
        Self::Parked,
        Self::Drained,
        Self::Failed,
    ];
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenRuns {
    #[serde(flatten)]
    pub pair: Pair,
    /// How many of its runs are open. The number may be 30 s old.
    pub open_runs: u64,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SinkSummary {
    /// Degraded if any pod's is, or if events await a retry or are dead letters.
    pub status: Health,
    /// Pods whose last delivery succeeded.
    pub healthy_pods: u32,
    /// Pods whose last delivery failed.
    pub degraded_pods: u32,
    /// Pods that have not reported for 30 s.
    pub unknown_pods: u32,
    /// Events that were given up on, and wait to be replayed or discarded.
    pub dead_lettered: u64,
    /// When the oldest overdue event happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_undelivered_at: Option<Time>,
}

#[derive(
    JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord,
)]
pub(crate) enum Health {
    Degraded,
    Unknown,
    Healthy,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostStatus {
    /// The pod's name.
    pub pod: String,
    /// Its revision.
    pub revision: String,
    /// How its deliveries fare, if its revision has a sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_sink: Option<HostSink>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostSink {
    /// Healthy, Degraded, or Unknown if the pod has not reported for 30 s.
    pub status: Health,
    /// When that status began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Deliveries that failed in a row.
    pub consecutive_failures: u64,
    /// Events that this worker gave up on.
    pub dead_lettered: u64,
    /// Why the last delivery failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// True, False or Unknown.
    pub status: Truth,
    /// Why, in one word that the runbook explains.
    #[schemars(with = "String")]
    pub reason: ConditionReason,
    /// Why, in a sentence.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that it describes.
    pub observed_generation: i64,
}

impl Condition {
    /// Whether someone should look at it. A schema that can be read may still need a migration.
    pub fn is_warning(&self) -> bool {
        match self.reason {
            ConditionReason::Migrating => false,
            ConditionReason::MigrationDenied | ConditionReason::MigrationFailed => true,
            _ => self.status == Truth::False,
        }
    }
}

// The API server and older programs refuse a type that they do not know, but take any reason.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConditionType {
    Ready,
    Reconciling,
    Stalled,
    DatabaseReachable,
    VersionsServed,
    EventSinkHealthy,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Truth {
    True,
    False,
    Unknown,
}

/// The reason of a condition. Each has an entry in docs/runbook.md.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConditionReason {
    AsExpected,
    Available,
    Idle,
    // On the way.
    Starting,
    GateRunning,
    Ramping,
    AwaitingPromotion,
    Paused,
    Replacing,
    Restarting,
    PodsUnavailable,
    WorkersDisconnected,
    // A rollout that failed.
    ProgressDeadlineExceeded,
    CrashLooping,
    GateFailed,
    FailureRateExceeded,
    StageHangs,
    Aborted,
    // A spec that cannot be carried out.
    InvalidSpec,
    SecretMissing,
    ConfigMapMissing,
    ReconcileFailed,
    OwnedByAnotherPool,
    // The database.
    DatabaseUnreachable,
    DatabaseChanged,
    SchemaMissing,
    Migrating,
    MigrationDenied,
    MigrationFailed,
    // Versions.
    UnservedRuns,
    RevisionCannotStart,
    ImageChanged,
    // The sink.
    NoSink,
    SinkDegraded,
    DeadLetters,
    PodsSilent,
    /// Written by a later release of the operator.
    #[serde(other)]
    Other,
}

/// A reason with its message.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub(crate) struct Explanation {
    pub reason: ConditionReason,
    pub message: String,
}

impl ConditionReason {
    pub fn because(self, message: impl fmt::Display) -> Explanation {
        Explanation {
            reason: self,
            message: message.to_string(),
        }
    }
}
