//! Builds the objects that the operator owns, one module per kind. Nothing here talks to the API
//! server.

pub(crate) mod common_metadata;
pub(crate) mod config_map;
pub(crate) mod deployment;
pub(crate) mod disruption_budget;
mod json;
pub(crate) mod pod_template;
pub(crate) mod revision;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::crd::{POOL_LABEL, REVISION_LABEL, WorkflowHostPool};

/// The name of the container that runs the worker.
pub(crate) const WORKER: &str = "worker";
/// The operator's name in labels, Events and managed fields.
pub(crate) const MANAGER: &str = "hostpool-operator";

/// A pool, as its children refer to it.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    pub fn of(pool: &ObjectMeta) -> Self {
        Self {
            namespace: pool.namespace.clone().unwrap_or_default(),
            name: pool.name.clone().unwrap_or_default(),
            uid: pool.uid.clone().unwrap_or_default(),
        }
    }

    /// The pool's name in the database and in metrics.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The name that all children of a revision share.
    pub fn child_name(&self, revision: &str) -> String {
        format!("{}-{revision}", self.name)
    }

    pub fn object_reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(WorkflowHostPool::api_version(&()).into()),
            kind: Some(WorkflowHostPool::kind(&()).into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }

    pub fn references(&self) -> Value {
        json!([{
            "apiVersion": WorkflowHostPool::api_version(&()),
            "kind": WorkflowHostPool::kind(&()),
            "name": self.name,
            "uid": self.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }])
    }

    fn selector(&self, revision: &str) -> Value {
        json!({"matchLabels": {POOL_LABEL: self.name, REVISION_LABEL: revision}})
    }

    fn labels(&self, revision: &str) -> Value {
        json!({
            POOL_LABEL: self.name,
            REVISION_LABEL: revision,
            "app.kubernetes.io/name": "hostpool-worker",
            "app.kubernetes.io/managed-by": MANAGER,
        })
    }

    /// A child of kind `K`: `body` with its type and metadata.
    fn child<K: Resource<DynamicType = ()>>(&self, revision: &str, mut body: Value) -> Value {
        body["apiVersion"] = K::api_version(&()).into();
        body["kind"] = K::kind(&()).into();
        body["metadata"] = json!({
            "name": self.child_name(revision),
            "namespace": self.namespace,
            "labels": self.labels(revision),
            "ownerReferences": self.references(),
        });
        body
    }
}
