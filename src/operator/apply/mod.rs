//! Carries out a plan. It decides nothing, and writes only what differs.
//!
//! The order makes any prefix safe: records, then claims and routes, then children. So claims are
//! narrowed before a revived revision has pods, and whoever takes over after a crash finds each
//! decision before its effects.

mod objects;
mod pods;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PartialObjectMeta;
use kube::core::DeserializeGuard;
use serde_json::json;

use self::objects::{ObjectVersion, set_owners};
use super::cluster::{ReconcileError, json_patch, params};
use super::crd::{DisruptionBudget, PoolSpec, RevisionSpec, WorkflowHostRevision};
use super::database::Connection;

use super::observe::index::Child;
use super::plan::{Plan, Revision, RevisionPlan};
use super::resources::deployment::Settings;
use super::resources::{
    Owner, common_metadata, config_map, deployment, disruption_budget, revision,
};
use super::status;
use super::term::Term;
use crate::model::{Cleanup, RunId};

type RecordObject = DeserializeGuard<WorkflowHostRevision>;
type BudgetObject = PartialObjectMeta<PodDisruptionBudget>;
type FilesObject = PartialObjectMeta<ConfigMap>;

/// What this process last wrote to each revision's children. Any other generation means that
/// someone edited them.
#[derive(Default)]
pub(crate) struct AppliedChildren {
    deployments: BTreeMap<String, Applied<Settings>>,
    budgets: BTreeMap<String, Applied<DisruptionBudget>>,
}

struct Applied<S> {
    version: ObjectVersion,
    settings: S,
}

impl<S: PartialEq> Applied<S> {
    /// Whether the child is as it was written, and should stay so.
    fn still_holds<V>(&self, child: &Option<Child<V>>, settings: &S) -> bool {
        let is_intact = |child: &Child<V>| {
            child.uid == self.version.uid
                && child.generation == self.version.generation
                && child.owner_uid.is_some()
        };
        self.settings == *settings && child.as_ref().is_some_and(is_intact)
    }
}

pub(super) struct Applier<'a> {
    pub term: &'a Term,
    pub owner: &'a Owner,
    pub spec: &'a PoolSpec,
    pub written: &'a mut AppliedChildren,
}

impl Applier<'_> {
    pub async fn introduce(&self, name: &str, record: &RevisionSpec) -> Result<(), ReconcileError> {
        // Not an apply, which would wipe the state of a record that the watch has yet to show.
        let mut record = revision::build(self.owner, name, record);
        common_metadata::add(&mut record, &self.spec.common_metadata);
        let record: WorkflowHostRevision =
            serde_json::from_value(record).expect("it was built as one");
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
                    let reason = Some("the rollout that it was to test is over");
                    store
                        .cancel_all(vec![RunId(*run)], reason, Cleanup::Run)
                        .await
                })
                .await?;
        }
        for revision in &plan.gate_queues_to_empty {
            connection
                .write(|store| async move { store.empty_gate_queue(*revision).await })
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
    ) -> Result<(), ReconcileError> {
        let mut changes: Vec<_> = revisions.iter().zip(&plan.revisions).collect();
        // What shrinks makes room for what grows.
        changes.sort_by_key(|(revision, planned)| planned.replicas > Some(revision.replicas()));
        let mut outcome = Ok(());
        for (revision, planned) in changes {
            outcome = outcome.and(match planned.replicas {
                Some(replicas) => self.deploy(revision, planned, replicas).await,
                None => self.undeploy(&revision.name).await,
            });
            outcome = outcome.and(self.change_pods(planned).await);
        }
        for revision in revisions {
            outcome = outcome.and(self.update_metadata(&revision.name).await);
        }
        if plan.remove_strays {
            for stray in &self.strays(revisions) {
                outcome = outcome.and(self.undeploy(stray).await);
            }
        }
        outcome
    }

    async fn update_metadata(&self, revision: &str) -> Result<(), ReconcileError> {
        self.update_metadata_of::<RecordObject>(revision).await?;
        self.update_metadata_of::<Deployment>(revision).await?;
        self.update_metadata_of::<BudgetObject>(revision).await?;
        self.update_metadata_of::<FilesObject>(revision).await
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
            &self.spec.rollout,
            kubectl_restart,
        );
        let applied = self.written.deployments.get(name);
        if !applied.is_some_and(|applied| applied.still_holds(&present, &settings)) {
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
                .insert(name.clone(), Applied { version, settings });
        }

        let present = self.child::<BudgetObject>(name);
        let settings = self.spec.disruption_budget.clone();
        let applied = self.written.budgets.get(name);
        if !applied.is_some_and(|applied| applied.still_holds(&present, &settings)) {
            let wanted = disruption_budget::build(owner, name, &settings);
            let version = self
                .put::<BudgetObject>(name, present.is_some(), wanted)
                .await?;
            self.written
                .budgets
                .insert(name.clone(), Applied { version, settings });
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
}
