//! What the operator reads of a database, and the changes that it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::executions::{EndedExecutions, SlowExecution, StageName};
use super::{DefinitionId, Engine, FIRST_ENGINE, Pair, SinkHealth, Span};

/// One consistent reading of what runs where in a database, and of how much work is open.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Snapshot {
    pub installation: Uuid,
    pub taken_at: DateTime<Utc>,
    /// The first of the news of children that nobody has acted on.
    pub oldest_child_news: Option<i64>,
    /// All but those that are retired and that no revision serves.
    pub definitions: BTreeMap<DefinitionId, DefinitionRow>,
    pub workflows: BTreeMap<String, WorkflowRow>,
    /// By pool.
    pub revisions: BTreeMap<String, Vec<RevisionRow>>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct DefinitionRow {
    pub pair: Pair,
    pub structure_hash: String,
    pub has_live_host: bool,
    pub load: Load,
}

/// The open work of a version, gate runs aside.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Load {
    pub open_runs: u64,
    /// Jobs that wait for a slot, or whose timer has passed.
    pub due: u64,
    pub running: u64,
    /// A run waits to be admitted, and its workflow's limit has room.
    pub admissible: bool,
    /// In seconds, as is the age.
    pub next_timer_in: Option<f64>,
    pub backlog_age: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct WorkflowRow {
    pub owner: Option<String>,
    pub pinned: bool,
    pub routing: Routing,
    pub versions: Vec<DefinitionId>,
    pub events: UndeliveredEvents,
}

/// The columns of a workflow that its owner sets.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Routing {
    pub route: Option<DefinitionId>,
    pub ramp_route: Option<DefinitionId>,
    pub ramp_percent: u32,
    pub closed: bool,
    pub sink: Option<String>,
}

/// A workflow's undelivered events.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct UndeliveredEvents {
    /// Some would be sent, or sent again, if there were a host.
    pub deliverable: bool,
    pub retrying: bool,
    /// Runs whose events wait for a retry or behind a dead letter.
    pub holds: u64,
    pub dead_letters: u64,
    pub oldest_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct RevisionRow {
    pub id: i32,
    pub name: String,
    pub registration: Registration,
    pub sink: Option<String>,
    pub claims: Option<Vec<DefinitionId>>,
    pub is_current: bool,
    pub hosts: Vec<HostRow>,
    pub gate_runs: Vec<OpenGateRun>,
    /// Its queue has the jobs of a gate run, or of a descendant of one.
    pub has_gate_work: bool,
}

/// The versions that a worker has, and of those the one of each workflow that is for new runs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Registration {
    pub serves: BTreeSet<DefinitionId>,
    pub offers: BTreeSet<DefinitionId>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct HostRow {
    pub id: Uuid,
    pub pod_uid: Option<String>,
    pub started_at: DateTime<Utc>,
    pub engine: Engine,
    /// Unless it serves what its revision's row says.
    pub own_registration: Option<Registration>,
    pub seen_at: DateTime<Utc>,
    /// Since when it is told to take no jobs. It learns of that when it next reports.
    pub draining_since: Option<DateTime<Utc>>,
    /// It has not stopped, and has reported lately.
    pub live: bool,
    /// The leases that it holds.
    pub running: u32,
    pub sink: SinkHealth,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct OpenGateRun {
    pub id: Uuid,
    pub key: String,
}

impl Snapshot {
    /// Whether `span` has gone by since `since`, by the database's clock.
    pub fn has_passed(&self, span: Duration, since: DateTime<Utc>) -> bool {
        (self.taken_at - since)
            .to_std()
            .is_ok_and(|elapsed| elapsed >= span)
    }

    pub fn definition_id(&self, pair: &Pair) -> Option<DefinitionId> {
        self.workflows
            .get(&pair.workflow)?
            .versions
            .iter()
            .copied()
            .find(|id| self.definitions[id].pair == *pair)
    }

    pub fn load(&self, id: DefinitionId) -> &Load {
        &self.definitions[&id].load
    }

    pub fn workflow_of(&self, id: DefinitionId) -> &WorkflowRow {
        &self.workflows[&self.definitions[&id].pair.workflow]
    }

    /// `versions`, and those that differ from one of them only by their label.
    pub fn with_same_structure(&self, versions: &BTreeSet<DefinitionId>) -> BTreeSet<DefinitionId> {
        let hash = |id: &DefinitionId| &self.definitions[id].structure_hash;
        let twins = |id| {
            self.workflow_of(id)
                .versions
                .iter()
                .copied()
                .filter(move |other| hash(other) == hash(&id))
        };
        versions.iter().copied().flat_map(twins).collect()
    }

    pub fn revisions_of(&self, pool: &str) -> &[RevisionRow] {
        self.revisions.get(pool).map_or(&[], Vec::as_slice)
    }

    pub fn revision(&self, pool: &str, name: &str) -> Option<&RevisionRow> {
        self.revisions_of(pool).iter().find(|row| row.name == name)
    }

    /// The version of a workflow that a revision offers for new runs.
    pub fn offer(&self, revision: &RevisionRow, workflow: &str) -> Option<DefinitionId> {
        revision
            .registration
            .offers
            .iter()
            .copied()
            .find(|id| self.definitions[id].pair.workflow == workflow)
    }

    /// Whether a count may have stopped at `limit`.
    pub fn reaches(&self, limit: u32) -> bool {
        let loads = self
            .definitions
            .values()
            .flat_map(|definition| [definition.load.open_runs, definition.load.due]);
        loads
            .chain(
                self.workflows
                    .values()
                    .map(|workflow| workflow.events.holds),
            )
            .any(|count| count >= limit.into())
    }

    /// Raises the counts that stopped at `limit` to those of an earlier snapshot that had no limit.
    pub fn complete_from(&mut self, full: &Self, limit: u32) {
        let limit = u64::from(limit);
        for (id, DefinitionRow { load, .. }) in &mut self.definitions {
            let Some(whole) = full.definitions.get(id).map(|definition| &definition.load) else {
                continue;
            };
            if load.open_runs >= limit {
                load.open_runs = load.open_runs.max(whole.open_runs);
            }
            if load.due >= limit {
                load.due = load.due.max(whole.due);
                load.backlog_age = load
                    .backlog_age
                    .into_iter()
                    .chain(whole.backlog_age)
                    .reduce(f64::max);
            }
        }
        for (name, WorkflowRow { events, .. }) in &mut self.workflows {
            if let Some(whole) = full.workflows.get(name).filter(|_| events.holds >= limit) {
                events.dead_letters = whole.events.dead_letters;
                events.oldest_at = events
                    .oldest_at
                    .into_iter()
                    .chain(whole.events.oldest_at)
                    .min();
            }
        }
    }
}

impl WorkflowRow {
    /// Whether any new run could get this version.
    pub fn routes_to(&self, id: DefinitionId) -> bool {
        !self.routing.closed && [self.routing.route, self.routing.ramp_route].contains(&Some(id))
    }
}

impl HostRow {
    /// A host of release 0.1 neither drains nor reports its stages.
    pub fn is_of_first_release(&self) -> bool {
        self.engine <= FIRST_ENGINE
    }
}

impl RevisionRow {
    pub fn registration_of<'a>(&'a self, host: &'a HostRow) -> &'a Registration {
        host.own_registration.as_ref().unwrap_or(&self.registration)
    }

    /// The latest process of a pod.
    pub fn host_in(&self, pod_uid: &str) -> Option<&HostRow> {
        self.hosts
            .iter()
            .filter(|host| host.pod_uid.as_deref() == Some(pod_uid))
            .max_by_key(|host| host.started_at)
    }
}

/// Changes to make in one transaction, so that no run is routed to a revision that may not claim
/// it.
#[derive(Debug, Default)]
pub(crate) struct FleetChanges {
    /// By the revision's id.
    pub registrations: BTreeMap<i32, Registration>,
    pub claims: Vec<ClaimChange>,
    pub promotion: Option<Promotion>,
    pub takeovers: Vec<Takeover>,
    /// By host, whether it should take no jobs.
    pub draining: BTreeMap<Uuid, bool>,
    /// By workflow. One that the pool does not own is left as it is.
    pub routes: BTreeMap<String, Routing>,
}

impl FleetChanges {
    pub fn is_empty(&self) -> bool {
        self.registrations.is_empty()
            && self.claims.is_empty()
            && self.promotion.is_none()
            && self.takeovers.is_empty()
            && self.draining.is_empty()
            && self.routes.is_empty()
    }
}

#[derive(Debug)]
pub(crate) struct ClaimChange {
    pub revision_id: i32,
    /// The versions that its hosts may claim, or `None` for all that they can.
    pub versions: Option<Vec<DefinitionId>>,
}

/// Makes a revision the current one, and its pool the owner of those of `workflows` that have none.
#[derive(Debug)]
pub(crate) struct Promotion {
    pub revision_id: i32,
    pub workflows: Vec<String>,
}

/// Makes the pool the owner of a workflow, if that is still `from`.
#[derive(Debug)]
pub(crate) struct Takeover {
    pub workflow: String,
    pub from: String,
}

/// A run that only one revision may claim.
#[derive(Clone, Debug)]
pub(crate) struct GateRun {
    pub revision_id: i32,
    pub pair: Pair,
    pub input: serde_json::Value,
    pub key: String,
}

/// How a candidate has fared.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct CandidateResults {
    pub gate: Option<GateState>,
    pub outcomes: EndedRuns,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "status", rename_all = "UPPERCASE")]
pub(crate) enum GateState {
    Open,
    Completed,
    #[serde(alias = "CANCELLED")]
    Failed {
        run: Uuid,
        code: String,
    },
}

/// Asks how the stages have fared on a revision. Its times are the database's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StageQuery {
    pub revision: String,
    pub previous: Option<String>,
    pub since: DateTime<Utc>,
    /// Since when both revisions are given the same work.
    pub alongside_since: Option<DateTime<Utc>>,
}

/// How the stages have fared on a revision, and on the one before it.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct StageResults {
    pub stages: Vec<StageComparison>,
    /// Either revision has executed a stage since the judging began.
    pub has_traffic: bool,
    pub slow: Vec<SlowExecution>,
    pub previous_slow: Vec<SlowExecution>,
    /// For a workflow that has failed or been slow on the judged revision, the workflows of such
    /// runs' ancestors.
    pub callers: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct StageComparison {
    #[serde(flatten)]
    pub name: StageName,
    /// Since the judging began.
    pub judged: EndedExecutions,
    /// The part of those since `alongside_since`.
    pub judged_alongside: EndedExecutions,
    /// The previous revision's last hour of work, until `alongside_since`.
    pub previous: EndedExecutions,
    pub previous_alongside: EndedExecutions,
}

/// How many runs ended on a revision's hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EndedRuns {
    pub completed: u64,
    pub failed: u64,
}

/// Which finished runs a revision's hosts delete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Retention {
    pub older_than: Span,
    pub statuses: Vec<String>,
}
