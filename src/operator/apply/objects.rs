//! Reads and writes one child of any kind, and keeps the cache in step.

use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};

use super::Applier;
use crate::operator::cluster::{ReconcileError, json_patch, params};
use crate::operator::crd::{RevisionSpec, WorkflowHostRevision};
use crate::operator::observe::children::Cached;
use crate::operator::observe::index::Child;
use crate::operator::resources::{MANAGER, common_metadata};

pub(super) struct ObjectVersion {
    pub uid: String,
    pub generation: i64,
}

impl Applier<'_> {
    /// A revision's child, unless it still belongs to an earlier pool of the same name.
    pub(super) fn child<K: Cached>(&self, revision: &str) -> Option<Child<K::Summary>> {
        K::index(&self.term.children)
            .of(self.owner)
            .into_iter()
            .find(|child| child.revision == revision && child.belongs_to(self.owner))
    }

    pub(super) async fn whole_record(
        &self,
        revision: &str,
    ) -> Result<RevisionSpec, ReconcileError> {
        let cluster = &self.term.cluster;
        let api = cluster.api::<WorkflowHostRevision>(&self.owner.namespace);
        Ok(cluster
            .read(api.get(&self.owner.child_name(revision)))
            .await?
            .spec)
    }

    pub(super) async fn update_metadata_of<K: Cached>(
        &self,
        revision: &str,
    ) -> Result<(), ReconcileError> {
        if let Some(child) = self.child::<K>(revision)
            && let Some(patch) =
                common_metadata::patch(&child.common_metadata, &self.spec.common_metadata)
        {
            self.patch::<K>(revision, params(), Patch::Merge(patch))
                .await?;
        }
        Ok(())
    }

    /// Replaces the whole spec of a child that exists, since an apply would leave what others added
    /// to it.
    pub(super) async fn put<K: Cached>(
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

    pub(super) async fn create<K: Cached>(
        &self,
        revision: &str,
        mut object: Value,
    ) -> Result<ObjectVersion, ReconcileError> {
        common_metadata::add(&mut object, &self.spec.common_metadata);
        self.patch::<K>(
            revision,
            PatchParams::apply(MANAGER).force(),
            Patch::Apply(object),
        )
        .await
    }

    pub(super) async fn patch<K: Cached>(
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

    pub(super) fn remember<K: Cached>(&self, object: &K) {
        K::index(&self.term.children).written(object.meta(), object.summary());
    }

    pub(super) async fn delete<K: Cached>(&self, revision: &str) -> Result<(), ReconcileError> {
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

pub(super) fn set_owners(owners: Value) -> Value {
    json!({"op": "add", "path": "/metadata/ownerReferences", "value": owners})
}
