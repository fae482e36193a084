//! Carries out a plan. It decides nothing, and writes only what differs.
//!
//! The order makes any prefix safe: records, then claims and routes, then children. So claims are
//! narrowed before a revived revision has pods, and whoever takes over after a crash finds each
//! decision before its effects.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::core::DeserializeGuard;
use serde_json::{Value, json};

use super::cluster::{ReconcileError, json_patch, params};
use super::crd::{RevisionSpec, RolloutPolicy, WorkflowHostRevision};
use super::database::Connection;
use super::observe::children::Cached;
use super::observe::index::Child;
use super::observe::pod::DELETION_COST;
use super::plan::{Plan, Revision, RevisionPlan};
use super::resources::deployment::Settings;
use super::resources::{MANAGER, Owner, config_map, deployment, disruption_budget, revision};
use super::status;
use super::term::Term;
use crate::model::RunId;

type RecordObject = DeserializeGuard<WorkflowHostRevision>;
type BudgetObject = PartialObjectMeta<PodDisruptionBudget>;
type FilesObject = PartialObjectMeta<ConfigMap>;

/// What this process last wrote to each revision's children. Any other generation means that
/// someone edited them.
#[derive(Default)]
pub(crate) struct AppliedChildren {
    deployments: BTreeMap<String, AppliedDeployment>,
    budgets: BTreeMap<String, ObjectVersion>,
}

struct AppliedDeployment {
    version: ObjectVersion,
    settings: Settings,
}

struct ObjectVersion {
    uid: String,
    generation: i64,
}

pub(super) struct Applier<'a> {
    pub term: &'a Term,
    pub owner: &'a Owner,
    pub written: &'a mut AppliedChildren,
}

impl Applier<'_> {
    pub async fn introduce(&self, name: &str, record: &RevisionSpec) -> Result<(), ReconcileError> {
        // Not an apply, which would wipe the state of a record that the watch has yet to show.
        let record: WorkflowHostRevision =
            serde_json::from_value(revision::build(self.owner, name, record))
                .expect("it was built as one");
        let cluster = &self.term.cluster;
        let created = cluster
            .write(
                cluster
                    .api(&self.owner.namespace)
                    .create(&Default::default(), &record),
            )
            .await?;
        self.remember(&DeserializeGuard(Ok(created)));
        Ok(())
    }

    pub async fn records(&self, revisions: &[Revision], plan: &Plan) -> Result<(), ReconcileError> {
        let mut changes: Vec<_> = revisions.iter().zip(&plan.revisions).collect();
        // The wanted revision first: were it left out, an earlier one would pass for wanted.
        changes.sort_by_key(|(_, planned)| std::cmp::Reverse(planned.state.sequence));
        for (revision, planned) in changes {
            let Some(record) = self.child::<RecordObject>(&revision.name) else {
                continue;
            };
            let is_owned = planned.state.goes_with_pool();
            if revision.state != planned.state || record.owner_uid.is_some() != is_owned {
                let seen = record.generation;
                let guard = json!({"op": "test", "path": "/metadata/generation", "value": seen});
                let change =
                    json!({"op": "replace", "path": "/spec/state", "value": planned.state});
                let owners = if is_owned {
                    self.owner.references()
                } else {
                    json!([])
                };
                let patch = json_patch(vec![guard, change, set_owners(owners)]);
                self.patch::<RecordObject>(&revision.name, params(), patch)
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn fleet_changes(
        &self,
        connection: &mut Connection,
        plan: &Plan,
    ) -> Result<(), ReconcileError> {
        let pool = &self.owner.key();
        if !plan.fleet_changes.is_empty() {
            connection
                .write(|store| async move { store.change_fleet(pool, &plan.fleet_changes).await })
                .await?;
        }
        Ok(())
    }

    /// The changes to the database on which no child depends.
    pub async fn housekeeping(
        &self,
        connection: &mut Connection,
        plan: &Plan,
    ) -> Result<(), ReconcileError> {
        let pool = &self.owner.key();
        if let Some(gate) = &plan.start_gate {
            connection
                .write(|store| async move { store.create_gate_run(gate).await })
                .await?;
        }
        for run in &plan.cancel_runs {
            connection
                .write(|store| async move {
                    store
                        .cancel(RunId(*run), Some("the rollout that it was to test is over"))
                        .await
                })
                .await?;
        }
        for host in &plan.release_hosts {
            let leases = connection
                .write(|store| async move { store.release_host(host.id).await })
                .await?;
            if leases > 0 {
                self.term.metrics.released_hosts.inc();
            }
            if leases > 0 || host.exit.eviction.is_some() {
                self.term
                    .publish(self.owner, &status::host_released(&host.exit, leases))
                    .await;
            }
        }
        if let Some(forget) = &plan.forget
            && connection
                .write(|store| async move {
                    store
                        .forget_revision(pool, &forget.revision, &forget.retire)
                        .await
                })
                .await?
        {
            self.delete::<RecordObject>(&forget.revision).await?;
        }
        Ok(())
    }

    /// One revision's failure does not keep the others from their pods. The first is returned.
    pub async fn children(
        &mut self,
        revisions: &[Revision],
        plan: &Plan,
        policy: &RolloutPolicy,
    ) -> Result<(), ReconcileError> {
        let mut changes: Vec<_> = revisions.iter().zip(&plan.revisions).collect();
        // What shrinks makes room for what grows.
        changes.sort_by_key(|(revision, planned)| planned.replicas > Some(revision.replicas()));
        let mut outcome = Ok(());
        for (revision, planned) in changes {
            outcome = outcome.and(match planned.replicas {
                Some(replicas) => self.deploy(revision, planned, replicas, policy).await,
                None => self.undeploy(&revision.name).await,
            });
        }
        if plan.remove_strays {
            for stray in &self.strays(revisions) {
                outcome = outcome.and(self.undeploy(stray).await);
            }
        }
        outcome
    }

    /// The revisions that have children but no record.
    fn strays(&self, revisions: &[Revision]) -> BTreeSet<String> {
        let children = &self.term.children;
        let mut names = BTreeSet::new();
        for child in children.deployments.of(self.owner) {
            names.insert(child.revision);
        }
        for child in children.budgets.of(self.owner) {
            names.insert(child.revision);
        }
        for child in children.config_maps.of(self.owner) {
            names.insert(child.revision);
        }
        for revision in revisions {
            names.remove(&revision.name);
        }
        names
    }

    async fn deploy(
        &mut self,
        revision: &Revision,
        planned: &RevisionPlan,
        replicas: u32,
        policy: &RolloutPolicy,
    ) -> Result<(), ReconcileError> {
        let owner = self.owner;
        let name = &revision.name;
        if revision.profile.has_files
            && self
                .child::<FilesObject>(name)
                .is_none_or(|files| files.owner_uid.is_none())
        {
            self.create::<FilesObject>(
                name,
                config_map::build(owner, name, &self.whole_record(name).await?),
            )
            .await?;
        }

        let present = self.child::<Deployment>(name);
        let kubectl_restart = present
            .as_ref()
            .and_then(|present| present.summary.kubectl_restart.clone());
        let settings = Settings::new(
            replicas,
            planned.state.launch.clone(),
            policy,
            kubectl_restart,
        );
        let applied = self.written.deployments.get(name);
        if !applied.is_some_and(|it| it.settings == settings && is_intact(&present, &it.version)) {
            for (pod, cost) in &planned.deletion_costs {
                self.set_deletion_cost(pod, *cost).await;
            }
            let wanted = deployment::build(
                owner,
                name,
                &self.whole_record(name).await?.template,
                &settings,
            );
            let version = self
                .put::<Deployment>(name, present.is_some(), wanted)
                .await?;
            self.written
                .deployments
                .insert(name.clone(), AppliedDeployment { version, settings });
        }

        let present = self.child::<BudgetObject>(name);
        if !self
            .written
            .budgets
            .get(name)
            .is_some_and(|version| is_intact(&present, version))
        {
            let version = self
                .put::<BudgetObject>(
                    name,
                    present.is_some(),
                    disruption_budget::build(owner, name),
                )
                .await?;
            self.written.budgets.insert(name.clone(), version);
        }
        Ok(())
    }

    async fn undeploy(&mut self, name: &str) -> Result<(), ReconcileError> {
        self.written.deployments.remove(name);
        self.written.budgets.remove(name);
        self.delete::<Deployment>(name).await?;
        self.delete::<BudgetObject>(name).await?;
        // A stage may read its files until its pod has drained.
        if self
            .term
            .children
            .pods
            .of(self.owner)
            .iter()
            .all(|pod| pod.revision != name)
        {
            self.delete::<FilesObject>(name).await?;
        }
        Ok(())
    }

    /// Only a preference, so a failure does not hold up the scale-down.
    async fn set_deletion_cost(&self, pod: &str, cost: u32) {
        let cluster = &self.term.cluster;
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {DELETION_COST: cost.to_string()}}}));
        if let Err(error) = cluster
            .write(
                cluster
                    .api::<Pod>(&self.owner.namespace)
                    .patch(pod, &params(), &patch),
            )
            .await
        {
            tracing::debug!(pod, "cannot set the deletion cost: {error}");
        }
    }

    /// A revision's child, unless it still belongs to an earlier pool of the same name.
    fn child<K: Cached>(&self, revision: &str) -> Option<Child<K::Summary>> {
        K::index(&self.term.children)
            .of(self.owner)
            .into_iter()
            .find(|child| child.revision == revision && child.belongs_to(self.owner))
    }

    async fn whole_record(&self, revision: &str) -> Result<RevisionSpec, ReconcileError> {
        let cluster = &self.term.cluster;
        let api = cluster.api::<WorkflowHostRevision>(&self.owner.namespace);
        Ok(cluster
            .read(api.get(&self.owner.child_name(revision)))
            .await?
            .spec)
    }

    /// Replaces the whole spec of a child that exists, since an apply would leave what others added
    /// to it.
    async fn put<K: Cached>(
        &self,
        revision: &str,
        exists: bool,
        mut wanted: Value,
    ) -> Result<ObjectVersion, ReconcileError> {
        if exists {
            let spec = json!({"op": "replace", "path": "/spec", "value": wanted["spec"].take()});
            let patch = json_patch(vec![spec, set_owners(self.owner.references())]);
            self.patch::<K>(revision, params(), patch).await
        } else {
            self.create::<K>(revision, wanted).await
        }
    }

    async fn create<K: Cached>(
        &self,
        revision: &str,
        object: Value,
    ) -> Result<ObjectVersion, ReconcileError> {
        self.patch::<K>(
            revision,
            PatchParams::apply(MANAGER).force(),
            Patch::Apply(object),
        )
        .await
    }

    async fn patch<K: Cached>(
        &self,
        revision: &str,
        params: PatchParams,
        patch: Patch<Value>,
    ) -> Result<ObjectVersion, ReconcileError> {
        let cluster = &self.term.cluster;
        let object = cluster
            .write(cluster.api::<K>(&self.owner.namespace).patch(
                &self.owner.child_name(revision),
                &params,
                &patch,
            ))
            .await?;
        self.remember(&object);
        Ok(ObjectVersion {
            uid: object.meta().uid.clone().unwrap_or_default(),
            generation: object.meta().generation.unwrap_or(0),
        })
    }

    fn remember<K: Cached>(&self, object: &K) {
        K::index(&self.term.children).written(object.meta(), object.summary());
    }

    async fn delete<K: Cached>(&self, revision: &str) -> Result<(), ReconcileError> {
        if self.child::<K>(revision).is_none() {
            return Ok(());
        }
        let cluster = &self.term.cluster;
        let name = self.owner.child_name(revision);
        cluster
            .write(
                cluster
                    .api::<K>(&self.owner.namespace)
                    .delete_opt(&name, &DeleteParams::background()),
            )
            .await?;
        let metadata = ObjectMeta {
            name: Some(name),
            namespace: Some(self.owner.namespace.clone()),
            ..Default::default()
        };
        K::index(&self.term.children).remove(&metadata);
        Ok(())
    }
}

fn set_owners(owners: Value) -> Value {
    json!({"op": "add", "path": "/metadata/ownerReferences", "value": owners})
}

fn is_intact<V>(
    child: &Option<Child<V>>,
    ObjectVersion { uid, generation }: &ObjectVersion,
) -> bool {
    child.as_ref().is_some_and(|child| {
        child.uid == *uid && child.generation == *generation && child.owner_uid.is_some()
    })
}
