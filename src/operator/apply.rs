//! Carries out a plan. It decides nothing, and writes only what differs.
//!
//! The order makes any prefix safe: records, then claims and routes, then children. So claims are narrowed before a
//! revived revision has pods, and whoever takes over after a crash finds each decision before its effects.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::core::DeserializeGuard;
use serde_json::{Value, json};

use super::Context;
use super::cluster::{Error, json_patch, params};
use super::crd::{RevisionSpec, RolloutPolicy, WorkflowHostRevision};
use super::observe::children::{Cached, Child, DELETION_COST};
use super::observe::database::Connection;
use super::plan::{Plan, Revision, RevisionPlan};
use super::resources::deployment::Settings;
use super::resources::{MANAGER, Owner, config_map, deployment, disruption_budget, revision};
use crate::model::RunId;

type Record = DeserializeGuard<WorkflowHostRevision>;
type Budget = PartialObjectMeta<PodDisruptionBudget>;
type Files = PartialObjectMeta<ConfigMap>;

/// What this process last wrote to each revision's children. Any other generation means that someone edited them.
#[derive(Default)]
pub(crate) struct Written {
    deployments: BTreeMap<String, (Stamp, Settings)>,
    budgets: BTreeMap<String, Stamp>,
}

/// An object's uid and generation.
type Stamp = (String, i64);

pub(super) struct Applier<'a> {
    pub context: &'a Context,
    pub owner: &'a Owner,
    pub written: &'a mut Written,
}

impl Applier<'_> {
    pub async fn introduce(&self, name: &str, record: &RevisionSpec) -> Result<(), Error> {
        // Not an apply, which would wipe the state of a record that the watch has yet to show.
        let record: WorkflowHostRevision =
            serde_json::from_value(revision::build(self.owner, name, record))
                .expect("it was built as one");
        let cluster = &self.context.cluster;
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

    pub async fn records(&self, revisions: &[Revision], plan: &Plan) -> Result<(), Error> {
        let mut changes: Vec<_> = revisions.iter().zip(&plan.revisions).collect();
        // The wanted revision first: were it left out, an earlier one would pass for wanted.
        changes.sort_by_key(|(_, planned)| std::cmp::Reverse(planned.state.sequence));
        for (revision, planned) in changes {
            let Some(record) = self.child::<Record>(&revision.name) else {
                continue;
            };
            if revision.state != planned.state || record.owner_uid.is_none() {
                let guard = json!({"op": "test", "path": "/metadata/generation", "value": record.generation});
                let change =
                    json!({"op": "replace", "path": "/spec/state", "value": planned.state});
                self.amend::<Record>(&revision.name, vec![guard, change])
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn directives(&self, connection: &mut Connection, plan: &Plan) -> Result<(), Error> {
        let pool = &self.owner.key();
        if !plan.directives.is_empty() {
            connection
                .write(|store| async move { store.direct_fleet(pool, &plan.directives).await })
                .await?;
        }
        Ok(())
    }

    /// The changes to the database on which no child depends.
    pub async fn chores(&self, connection: &mut Connection, plan: &Plan) -> Result<(), Error> {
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
                .write(|store| async move { store.release_host(*host).await })
                .await?;
            if leases > 0 {
                self.context.metrics.released_hosts.inc();
                tracing::info!(%host, leases, "released the leases of a worker whose container has ended");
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
            self.delete::<Record>(&forget.revision).await?;
        }
        Ok(())
    }

    /// One revision's failure does not keep the others from their pods. The first is returned.
    pub async fn children(
        &mut self,
        revisions: &[Revision],
        plan: &Plan,
        policy: &RolloutPolicy,
    ) -> Result<(), Error> {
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
            let children = &self.context.children;
            let deployed = children
                .deployments
                .of(self.owner)
                .into_iter()
                .map(|child| child.revision);
            let others =
                [&children.budgets, &children.config_maps].map(|index| index.of(self.owner));
            let names: Vec<_> = deployed
                .chain(others.into_iter().flatten().map(|child| child.revision))
                .collect();
            for stray in names
                .iter()
                .filter(|name| revisions.iter().all(|revision| revision.name != **name))
            {
                outcome = outcome.and(self.undeploy(stray).await);
            }
        }
        outcome
    }

    async fn deploy(
        &mut self,
        revision: &Revision,
        planned: &RevisionPlan,
        replicas: u32,
        policy: &RolloutPolicy,
    ) -> Result<(), Error> {
        let (owner, name) = (self.owner, &revision.name);
        if revision.profile.has_files
            && self
                .child::<Files>(name)
                .is_none_or(|files| files.owner_uid.is_none())
        {
            self.create::<Files>(
                name,
                config_map::build(owner, name, &self.whole_record(name).await?),
            )
            .await?;
        }

        let present = self.child::<Deployment>(name);
        let kubectl_restart = present
            .as_ref()
            .and_then(|present| present.view.kubectl_restart.clone());
        let settings = Settings::new(
            replicas,
            planned.state.launch.clone(),
            policy,
            kubectl_restart,
        );
        if !self
            .written
            .deployments
            .get(name)
            .is_some_and(|(stamp, was)| *was == settings && is_intact(&present, stamp))
        {
            for (pod, cost) in &planned.deletion_costs {
                self.set_deletion_cost(pod, *cost).await;
            }
            let wanted = deployment::build(
                owner,
                name,
                &self.whole_record(name).await?.template,
                &settings,
            );
            let stamp = self
                .put::<Deployment>(name, present.is_some(), wanted)
                .await?;
            self.written
                .deployments
                .insert(name.clone(), (stamp, settings));
        }

        let present = self.child::<Budget>(name);
        if !self
            .written
            .budgets
            .get(name)
            .is_some_and(|stamp| is_intact(&present, stamp))
        {
            let stamp = self
                .put::<Budget>(
                    name,
                    present.is_some(),
                    disruption_budget::build(owner, name),
                )
                .await?;
            self.written.budgets.insert(name.clone(), stamp);
        }
        Ok(())
    }

    async fn undeploy(&mut self, name: &str) -> Result<(), Error> {
        self.written.deployments.remove(name);
        self.written.budgets.remove(name);
        self.delete::<Deployment>(name).await?;
        self.delete::<Budget>(name).await?;
        // A stage may read its files until its pod has drained.
        if self
            .context
            .children
            .pods
            .of(self.owner)
            .iter()
            .all(|pod| pod.revision != name)
        {
            self.delete::<Files>(name).await?;
        }
        Ok(())
    }

    /// Only a preference, so a failure does not hold up the scale-down.
    async fn set_deletion_cost(&self, pod: &str, cost: u32) {
        let cluster = &self.context.cluster;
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
    fn child<K: Cached>(&self, revision: &str) -> Option<Child<K::View>> {
        K::index(&self.context.children)
            .of(self.owner)
            .into_iter()
            .find(|child| child.revision == revision && child.belongs_to(self.owner))
    }

    async fn whole_record(&self, revision: &str) -> Result<RevisionSpec, Error> {
        let cluster = &self.context.cluster;
        let api = cluster.api::<WorkflowHostRevision>(&self.owner.namespace);
        Ok(cluster
            .read(api.get(&self.owner.child_name(revision)))
            .await?
            .spec)
    }

    /// Replaces the whole spec of a child that exists, since an apply would leave what others added to it.
    async fn put<K: Cached>(
        &self,
        revision: &str,
        exists: bool,
        mut wanted: Value,
    ) -> Result<Stamp, Error> {
        if exists {
            self.amend::<K>(
                revision,
                vec![json!({"op": "replace", "path": "/spec", "value": wanted["spec"].take()})],
            )
            .await
        } else {
            self.create::<K>(revision, wanted).await
        }
    }

    async fn create<K: Cached>(&self, revision: &str, object: Value) -> Result<Stamp, Error> {
        self.patch::<K>(
            revision,
            PatchParams::apply(MANAGER).force(),
            Patch::Apply(object),
        )
        .await
    }

    /// Applies JSON Patch operations to a child, and adopts it.
    async fn amend<K: Cached>(
        &self,
        revision: &str,
        mut operations: Vec<Value>,
    ) -> Result<Stamp, Error> {
        operations.push(json!({"op": "add", "path": "/metadata/ownerReferences", "value": self.owner.references()}));
        self.patch::<K>(revision, params(), json_patch(operations))
            .await
    }

    async fn patch<K: Cached>(
        &self,
        revision: &str,
        params: PatchParams,
        patch: Patch<Value>,
    ) -> Result<Stamp, Error> {
        let cluster = &self.context.cluster;
        let object = cluster
            .write(cluster.api::<K>(&self.owner.namespace).patch(
                &self.owner.child_name(revision),
                &params,
                &patch,
            ))
            .await?;
        self.remember(&object);
        Ok((
            object.meta().uid.clone().unwrap_or_default(),
            object.meta().generation.unwrap_or(0),
        ))
    }

    fn remember<K: Cached>(&self, object: &K) {
        K::index(&self.context.children).written(object.meta(), object.view());
    }

    async fn delete<K: Cached>(&self, revision: &str) -> Result<(), Error> {
        if self.child::<K>(revision).is_none() {
            return Ok(());
        }
        let (cluster, name) = (&self.context.cluster, self.owner.child_name(revision));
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
        K::index(&self.context.children).remove(&metadata);
        Ok(())
    }
}

fn is_intact<V>(child: &Option<Child<V>>, (uid, generation): &Stamp) -> bool {
    child.as_ref().is_some_and(|child| {
        child.uid == *uid && child.generation == *generation && child.owner_uid.is_some()
    })
}
