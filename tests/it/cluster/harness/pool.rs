//! A pool, seen as a user sees it: as JSON.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

use super::{Pods, Test, eventually};

pub struct Pool {
    pub name: String,
    pub pods: Pods,
    api: Api<DynamicObject>,
}

impl Pool {
    /// The pool of this name in the test's namespace, which need not exist yet.
    pub fn named(test: &Test, name: &str) -> Self {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "hostpool.dev",
            "v1alpha1",
            "WorkflowHostPool",
        ));
        Self {
            name: name.to_owned(),
            pods: test.pods(&format!("hostpool.dev/pool={name}")),
            api: Api::namespaced_with(test.kube.clone(), &test.namespace, &kind),
        }
    }

    pub(super) async fn create(&self, class: &str, spec: Value) {
        let pool = json!({
            "apiVersion": "hostpool.dev/v1alpha1",
            "kind": "WorkflowHostPool",
            "metadata": {"name": self.name, "labels": {"hostpool.dev/class": class}},
            "spec": spec,
        });
        let strict = PatchParams::apply("tests").validation_strict();
        self.api
            .patch(&self.name, &strict, &Patch::Apply(pool))
            .await
            .unwrap();
    }

    /// Changes the spec, by a JSON merge patch.
    pub async fn edit(&self, spec: Value) {
        let strict = PatchParams::default().validation_strict();
        self.api
            .patch(&self.name, &strict, &Patch::Merge(json!({"spec": spec})))
            .await
            .unwrap();
    }

    pub async fn status(&self) -> Status {
        let mut pool = self.api.get(&self.name).await.unwrap();
        let status = pool.data["status"].take();
        Status {
            up_to_date: status["observedGeneration"].as_i64() == pool.metadata.generation,
            json: status,
        }
    }

    /// Waits for a status that describes the present spec and satisfies `holds`.
    pub async fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        eventually(what, async || {
            Some(self.status().await).filter(|status| status.up_to_date && holds(status))
        })
        .await
    }

    /// Waits for `Ready`. An edit of the workflows' ConfigMap changes no generation: use `replaces`
    /// after one.
    pub async fn ready(&self) -> Status {
        self.until("the pool is Ready", |status| status.is("Ready"))
            .await
    }

    /// Waits until the pool is `Ready` on another revision than that of `before`.
    pub async fn replaces(&self, before: &Status) -> Status {
        self.until("a new revision is Ready", |status| {
            status.is("Ready") && status.current() != before.current()
        })
        .await
    }
}

/// A pool's `status`. Index it like JSON; what is missing is `null`.
#[derive(Debug)]
pub struct Status {
    json: Value,
    up_to_date: bool,
}

impl Status {
    pub fn condition(&self, kind: &str) -> &Value {
        self.find("conditions", "type", kind)
    }

    /// Whether a condition is `True`.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    /// The name of the current revision, or "".
    pub fn current(&self) -> &str {
        self.json["currentRevision"].as_str().unwrap_or_default()
    }

    pub fn revision(&self, name: &str) -> &Value {
        self.find("revisions", "name", name)
    }

    /// The first revision in a phase.
    pub fn in_phase(&self, phase: &str) -> &Value {
        self.find("revisions", "phase", phase)
    }

    /// The entries of a list, which may be missing.
    pub fn list(&self, name: &str) -> &[Value] {
        self.json[name].as_array().map_or(&[], Vec::as_slice)
    }

    fn find(&self, list: &str, key: &str, value: &str) -> &Value {
        self.list(list)
            .iter()
            .find(|entry| entry[key] == value)
            .unwrap_or(&Value::Null)
    }
}

impl std::ops::Deref for Status {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}
