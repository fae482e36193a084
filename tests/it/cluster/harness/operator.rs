//! A test's own operator, installed by the chart. It sees only that test's pools, so the test may
//! disturb it.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{PodExt, Pods, Run, Test, command, eventually};

pub const CHART: &str = "charts/hostpool";

pub struct Operator<'a>(pub(super) &'a Test);

impl Operator<'_> {
    /// Installs or upgrades it, with one replica unless `values` (each `key=value`) say otherwise.
    pub async fn install(&self, values: &[&str]) {
        self.install_with("helm", CHART, values).await;
    }

    pub async fn install_with(&self, helm: &str, chart: &str, values: &[&str]) {
        let namespace = &self.0.namespace;
        let own = format!(
            "crds.install=false,replicaCount=1,class={namespace},namespaces={{{namespace}}}"
        );
        command(
            helm,
            &[
                "upgrade",
                "--install",
                "hostpool",
                chart,
                "--namespace",
                namespace,
                "--set",
                &own,
            ],
        )
        .args(values.iter().flat_map(|value| ["--set", value]))
        .ok()
        .await;
    }

    pub fn pods(&self) -> Pods {
        self.0.pods("app.kubernetes.io/component=operator")
    }

    /// Waits for a ready pod to hold the Lease, and returns it.
    pub async fn leader(&self) -> Pod {
        eventually("an operator pod holds the Lease", async || {
            let lease = self
                .0
                .api::<Lease>()
                .get_opt("hostpool-operator")
                .await
                .unwrap()?;
            let holder = lease.spec?.holder_identity?;
            self.pods()
                .list()
                .await
                .into_iter()
                .find(|pod| holder.starts_with(&pod.name_any()) && pod.is_ready())
        })
        .await
    }

    /// Ends the leader with SIGKILL, so that it cannot release the Lease, and returns its pod's
    /// name. The pod is then replaced, because the kubelet would wait longer before each restart.
    pub async fn kill_leader(&self) -> String {
        let leader = self.leader().await;
        leader.signal("KILL").await.unwrap();
        self.pods().delete(&leader.name_any()).await;
        leader.name_any()
    }
}
