//! Finding pods, and doing to them what operations and accidents do.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::{Run, driver, eventually, kubectl};

/// The pods of a namespace that match a label selector.
pub struct Pods {
    api: Api<Pod>,
    selector: ListParams,
}

impl Pods {
    pub(super) fn new(kube: kube::Client, namespace: &str, selector: &str) -> Self {
        Self {
            api: Api::namespaced(kube, namespace),
            selector: ListParams::default().labels(selector),
        }
    }

    /// All of them, terminating ones too.
    pub async fn list(&self) -> Vec<Pod> {
        self.api.list(&self.selector).await.unwrap().items
    }

    /// Waits until there are exactly `count`, all ready.
    pub async fn settled(&self, count: usize) -> Vec<Pod> {
        eventually(&format!("there are {count} pods, all ready"), async || {
            Some(self.list().await)
                .filter(|pods| pods.len() == count && pods.iter().all(Pod::is_ready))
        })
        .await
    }

    /// Deletes a pod gracefully, without waiting.
    pub async fn delete(&self, name: &str) {
        self.api.delete(name, &Default::default()).await.unwrap();
    }

    /// Deletes a pod gracefully, and returns the exit code of its container.
    pub async fn delete_and_wait(&self, name: &str) -> i32 {
        // Without a finalizer the pod might be gone before its last status is read.
        self.set_finalizers(name, json!(["hostpool.dev/test"]))
            .await;
        self.delete(name).await;
        let ended = eventually("the pod's container has ended", async || {
            self.api
                .get(name)
                .await
                .unwrap()
                .container()?
                .state
                .clone()?
                .terminated
        })
        .await;
        self.set_finalizers(name, Value::Null).await;
        ended.exit_code
    }

    /// Evicts a pod, as a node drain does. False if its PodDisruptionBudget refuses for now, or it
    /// is gone.
    pub async fn evict(&self, name: &str) -> bool {
        // Not through `self.api`, which would repeat a refused request for minutes.
        let namespace = self.api.namespace().unwrap();
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let mut request = kubectl(&["create", "--raw", &path, "-f", "-"]);
        match request.outcome(&eviction.to_string()).await {
            Ok(_) => true,
            Err(error) if error.contains("TooManyRequests") || error.contains("NotFound") => false,
            Err(error) => panic!("evicting {name}: {error}"),
        }
    }

    async fn set_finalizers(&self, name: &str, finalizers: Value) {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers}}));
        self.api
            .patch(name, &PatchParams::default(), &patch)
            .await
            .unwrap();
    }
}

/// For pods with one container.
pub trait PodExt {
    fn container(&self) -> Option<&ContainerStatus>;

    /// Ready, and not terminating.
    fn is_ready(&self) -> bool;

    fn restarts(&self) -> i32 {
        self.container()
            .map_or(0, |container| container.restart_count)
    }

    /// Sends a signal (`KILL`, `STOP`, `CONT`) to every process of the container, from the node.
    async fn signal(&self, signal: &str) -> Result<(), String> {
        let id = self
            .container()
            .and_then(|container| container.container_id.as_deref())
            .ok_or("no container")?;
        let id = id.trim_start_matches("containerd://");
        driver(&[
            "exec", "ctr", "task", "kill", "--all", "--signal", signal, id,
        ])
        .outcome("")
        .await
        .map(drop)
    }
}

impl PodExt for Pod {
    fn container(&self) -> Option<&ContainerStatus> {
        self.status.as_ref()?.container_statuses.as_ref()?.first()
    }

    fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.container().is_some_and(|container| container.ready)
    }
}
