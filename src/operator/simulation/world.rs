//! A cluster and a database, as far as the planner can tell.
//!
//! A revision's name says what its workers do: `a:1` serves version 1 of the workflow `w`, `b:1`
//! does so with other code, `c:` has no workflow, and `bad:2` never gets ready.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::model::fleet::*;
use crate::model::{DefinitionId, Pair};
use crate::operator::crd::*;
use crate::operator::plan::{
    ContainerExit, DatabaseState, Deployment, Observation, PendingMigration, Plan, Pod,
    PoolPresence, Revision, RolloutResults, ScalingHistory, assess, plan, stage_query,
};
use crate::operator::status;

pub const POOL: &str = "shop/billing";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    Down,
    /// The Secret leads to another database.
    Elsewhere,
    /// The Secret leads to a database without tables.
    Empty,
    /// The pool's own database has a schema that is too old to be read.
    Outdated,
}

/// What one pass of the operator would do and say.
pub struct Pass {
    pub plan: Plan,
    pub status: PoolStatus,
}

pub struct World {
    pub now: Time,
    pub uid: &'static str,
    pub spec: PoolSpec,
    pub wanted: String,
    pub revisions: Vec<Revision>,
    pub tables: Snapshot,
    pub link: Link,
    pub stage_results: StageResults,
    /// The workers by their pods. With `None`, they act like those of release 0.1.
    pub workers: Option<BTreeMap<String, HostRow>>,
    pub other_pools: PoolPresence,
    /// Workers stay ready, but no longer report.
    pub workers_locked_out: bool,
    pub migration: Option<PendingMigration>,
    pub candidate_results: CandidateResults,
    pub retention_due: bool,
    /// How long a pod takes to get ready.
    pub start_seconds: i64,
    pub exits: Vec<ContainerExit>,
    pub requests: Vec<RolloutRequest>,
    pub status: PoolStatus,
    pub scaling_history: ScalingHistory,
    pub retired: BTreeSet<DefinitionId>,
    /// How many changes plans have made.
    pub writes: u32,
    serial: i32,
}

impl World {
    /// A pool with these fields, whose first revision, `a:1`, has settled.
    pub fn new(fields: Value) -> Self {
        let mut spec = json!({"image": "billing:1", "database": {"secretKeyRef": {"name": "db", "key": "uri"}}});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let mut world = Self {
            now: Time::default(),
            uid: "uid",
            spec: serde_json::from_value(spec).unwrap(),
            wanted: "a:1".into(),
            revisions: Vec::new(),
            tables: Snapshot::default(),
            link: Link::Up,
            stage_results: StageResults::default(),
            workers: None,
            other_pools: PoolPresence::Exists,
            workers_locked_out: false,
            migration: None,
            candidate_results: CandidateResults {
                gate: Some(GateState::Completed),
                ..Default::default()
            },
            retention_due: false,
            start_seconds: 1,
            exits: Vec::new(),
            requests: Vec::new(),
            status: PoolStatus::default(),
            scaling_history: ScalingHistory::default(),
            retired: BTreeSet::new(),
            writes: 0,
            serial: 0,
        };
        world.run(8);
        world
    }

    pub fn deploy(&mut self, name: &str, seconds: u32) {
        self.wanted = name.into();
        self.run(seconds);
    }

    pub fn ask(&mut self, revision: &str, action: RolloutAction, seconds: u32) {
        self.requests.push(RolloutRequest {
            revision: revision.into(),
            action,
        });
        self.run(seconds);
    }

    pub fn run(&mut self, seconds: u32) {
        for _ in 0..seconds {
            let pass = self.pass();
            self.apply(pass, usize::MAX);
            self.pass_a_second();
        }
    }

    pub fn plan(&mut self) -> Plan {
        self.pass().plan
    }

    pub fn pass(&mut self) -> Pass {
        self.pass_from(&self.tables.clone(), &self.revisions.clone())
    }

    pub fn pass_from(&mut self, tables: &Snapshot, revisions: &[Revision]) -> Pass {
        let tables = &self.with_reports(tables, revisions);
        let other = Snapshot {
            installation: Uuid::max(),
            ..Default::default()
        };
        let stage_results = stage_query(revisions).map(|query| (query, self.stage_results.clone()));
        let seen = Observation {
            now: self.now,
            pool: POOL,
            uid: self.uid,
            generation: 1,
            spec: &self.spec,
            status: &self.status,
            requests: &self.requests,
            wanted: Ok(self.wanted.clone()),
            revisions,
            database: match self.link {
                Link::Up => DatabaseState::Known(tables),
                Link::Down => {
                    DatabaseState::Unknown(ConditionReason::DatabaseUnreachable.because("down"))
                }
                Link::Elsewhere => DatabaseState::Known(&other),
                Link::Empty => DatabaseState::Empty,
                Link::Outdated => DatabaseState::Outdated {
                    installation: tables.installation,
                },
            },
            migration: self.migration.clone(),
            rollout_results: revisions
                .iter()
                .map(|revision| revision.state.sequence)
                .max()
                .map(|sequence| RolloutResults {
                    sequence,
                    results: self.candidate_results.clone(),
                }),
            stage_results: stage_results.as_ref(),
            retention_due: self.retention_due,
            exits: &self.exits,
            presence_of: &|_| self.other_pools,
        };
        let findings = assess(&seen, &mut self.scaling_history);
        Pass {
            plan: plan(&findings),
            status: status::describe(&findings),
        }
    }

    /// `tables`, with a host for each ready pod that the test has not given one.
    fn with_reports(&self, tables: &Snapshot, revisions: &[Revision]) -> Snapshot {
        let mut tables = tables.clone();
        tables.taken_at = self.now;
        for row in tables.revisions.entry(POOL.into()).or_default() {
            let revision = revisions.iter().find(|revision| revision.name == row.name);
            for pod in revision.iter().flat_map(|revision| &revision.pods) {
                if let Some(host) = self.workers.as_ref().and_then(|all| all.get(&pod.uid)) {
                    row.hosts.push(host.clone());
                } else if pod.ready && row.host_in(&pod.uid).is_none() {
                    row.hosts.push(HostRow {
                        pod_uid: Some(pod.uid.clone()),
                        live: !self.workers_locked_out,
                        ..Default::default()
                    });
                }
            }
        }
        tables
    }

    /// Applies the first `parts` of a plan, in the operator's order.
    pub fn apply(&mut self, Pass { plan, status }: Pass, parts: usize) {
        for (revision, planned) in self.revisions.iter_mut().zip(&plan.revisions) {
            self.writes += u32::from(revision.state != planned.state);
            revision.state = planned.state.clone();
        }
        if parts < 2 {
            return;
        }
        self.direct(&plan.fleet_changes);
        if parts < 3 {
            return;
        }
        for (revision, planned) in self.revisions.iter_mut().zip(&plan.revisions) {
            let deployment = planned.replicas.map(|replicas| Deployment {
                replicas,
                ..Default::default()
            });
            self.writes += u32::from(revision.deployment != deployment);
            revision.deployment = deployment;
            revision
                .pods
                .retain(|pod| !planned.deletions.contains(&pod.name));
            for pod in &mut revision.pods {
                if let Some(cost) = planned.deletion_costs.get(&pod.name) {
                    pod.deletion_cost = *cost;
                }
            }
        }
        if let Some(forget) = plan.forget.filter(|forget| {
            forget
                .retire
                .iter()
                .all(|id| self.tables.load(*id).open_runs == 0)
        }) {
            self.revisions
                .retain(|revision| revision.name != forget.revision);
            self.rows().retain(|row| row.name != forget.revision);
            self.retired.extend(forget.retire);
        }
        if plan.introduce {
            self.introduce();
        }
        self.writes += u32::from(self.status != status);
        self.status = status;
        self.requests.clear();
    }

    fn direct(&mut self, fleet_changes: &FleetChanges) {
        self.writes += u32::from(!fleet_changes.is_empty());
        for host in self.workers.iter_mut().flat_map(BTreeMap::values_mut) {
            if let Some(is_draining) = fleet_changes.draining.get(&host.id) {
                host.draining_since = is_draining.then_some(self.now);
            }
        }
        for row in self.rows() {
            if let Some(registration) = fleet_changes.registrations.get(&row.id) {
                row.registration = registration.clone();
            }
        }
        for claim in &fleet_changes.claims {
            self.rows()
                .iter_mut()
                .filter(|row| row.id == claim.revision_id)
                .for_each(|row| row.claims = claim.versions.clone());
        }
        if let Some(promotion) = &fleet_changes.promotion {
            self.rows()
                .iter_mut()
                .for_each(|row| row.is_current = row.id == promotion.revision_id);
            if !promotion.workflows.is_empty()
                && self.workflow().owner.get_or_insert(POOL.into()) == POOL
            {
                self.workflow().pinned = false;
            }
        }
        if !fleet_changes.takeovers.is_empty() {
            self.workflow().owner = Some(POOL.into());
            self.workflow().pinned = false;
        }
        for routing in fleet_changes.routes.values() {
            self.workflow().routing = routing.clone();
        }
    }

    fn introduce(&mut self) {
        let profile = Profile {
            digest: String::new(),
            image: self.spec.image.clone(),
            database: self.spec.database.clone(),
            slots: 10,
            serves_all: false,
            has_files: false,
            has_sink: true,
            retention: None,
            references: Vec::new(),
        };
        let (name, state) = (self.wanted.clone(), RevisionState::default());
        self.revisions.push(Revision {
            name,
            profile: Arc::new(profile),
            state,
            env_secrets: Vec::new(),
            secrets: Ok("s".into()),
            deployment: None,
            pods: Vec::new(),
        });
    }

    /// Pods that were starting register and get ready, and Deployments add and remove pods.
    pub fn pass_a_second(&mut self) {
        self.now += TimeDelta::seconds(1);
        for index in 0..self.revisions.len() {
            let name = self.revisions[index].name.clone();
            let made_by = self.now - TimeDelta::seconds(self.start_seconds);
            let gets_ready = |pod: &Pod| !pod.ready && pod.created_at <= made_by;
            if !name.starts_with("bad")
                && self.link != Link::Down
                && self.revisions[index].pods.iter().any(gets_ready)
            {
                self.register(&name);
                for pod in &mut self.revisions[index].pods {
                    pod.ready |= gets_ready(pod);
                }
            }
            let replicas = self.revisions[index].replicas();
            self.revisions[index]
                .pods
                .sort_by_key(|pod| (!pod.ready, -pod.deletion_cost));
            self.revisions[index]
                .pods
                .resize_with(replicas as usize, || {
                    self.serial += 1;
                    let name = format!("pod-{}", self.serial);
                    Pod {
                        uid: name.clone(),
                        name,
                        created_at: self.now,
                        readiness_changed_at: self.now,
                        resolved_image: Some("billing@sha256:1".into()),
                        ..Default::default()
                    }
                });
        }
        self.let_workers_report();
    }

    fn let_workers_report(&mut self) {
        let Some(workers) = &mut self.workers else {
            return;
        };
        for pod in self
            .revisions
            .iter()
            .flat_map(|revision| &revision.pods)
            .filter(|pod| pod.ready)
        {
            let id = Uuid::from_u128(workers.len() as u128 + 1);
            let host = workers.entry(pod.uid.clone()).or_insert(HostRow {
                id,
                pod_uid: Some(pod.uid.clone()),
                engine: 2,
                live: true,
                ..Default::default()
            });
            host.live = !self.workers_locked_out;
            if host.live {
                host.seen_at = self.now;
            }
        }
    }

    fn register(&mut self, name: &str) {
        let serves: Vec<DefinitionId> = name
            .split_once(':')
            .unwrap()
            .1
            .split_terminator(',')
            .map(|id| id.parse().unwrap())
            .collect();
        serves.iter().for_each(|id| self.define(*id));
        if self.tables.revision(POOL, name).is_none() {
            self.serial += 1;
            let row = RevisionRow {
                id: self.serial,
                name: name.into(),
                registration: Registration {
                    offers: serves.last().copied().into_iter().collect(),
                    serves: serves.into_iter().collect(),
                },
                sink: Some("sink".into()),
                claims: Some(Vec::new()),
                ..Default::default()
            };
            self.rows().push(row);
        }
    }

    pub fn define(&mut self, id: DefinitionId) {
        self.retired.remove(&id);
        if let Entry::Vacant(slot) = self.tables.definitions.entry(id) {
            let pair = Pair {
                workflow: "w".into(),
                version: id.to_string(),
            };
            slot.insert(DefinitionRow {
                pair,
                structure_hash: id.to_string(),
                has_live_host: false,
                load: Load::default(),
            });
            self.workflow().versions.push(id);
        }
    }

    fn rows(&mut self) -> &mut Vec<RevisionRow> {
        self.tables.revisions.entry(POOL.into()).or_default()
    }

    pub fn row(&mut self, name: &str) -> &mut RevisionRow {
        self.rows().iter_mut().find(|row| row.name == name).unwrap()
    }

    pub fn workflow(&mut self) -> &mut WorkflowRow {
        self.tables.workflows.entry("w".into()).or_default()
    }

    pub fn load(&mut self, version: DefinitionId) -> &mut Load {
        &mut self.tables.definitions.get_mut(&version).unwrap().load
    }

    /// Gives a version so many open runs, all of them due.
    pub fn backlog(&mut self, version: DefinitionId, runs: u64) {
        *self.load(version) = Load {
            open_runs: runs,
            due: runs,
            ..Default::default()
        };
    }

    pub fn revision(&mut self, name: &str) -> &mut Revision {
        self.revisions
            .iter_mut()
            .find(|revision| revision.name == name)
            .unwrap()
    }

    /// Each revision's name, phase and pods, newest first.
    pub fn fleet(&self) -> String {
        let line = |revision: &RevisionStatus| {
            format!(
                "{} {:?} {}",
                revision.name, revision.phase, revision.replicas
            )
        };
        self.status
            .revisions
            .iter()
            .map(line)
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn reason(&self, kind: ConditionType) -> ConditionReason {
        self.status.condition(kind).unwrap().reason
    }

    /// The route, and the ramp's route and percentage.
    pub fn routes(&mut self) -> (DefinitionId, Option<(DefinitionId, u32)>) {
        let routing = &self.workflow().routing;
        (
            routing.route.unwrap(),
            routing
                .ramp_route
                .map(|route| (route, routing.ramp_percent)),
        )
    }
}
