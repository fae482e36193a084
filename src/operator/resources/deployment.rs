//! A revision's Deployment, built from its record alone.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::{Owner, pod_template};
use crate::operator::crd::{Launch, RolloutPolicy};

/// The annotation with which `kubectl rollout restart` replaces the pods.
pub(crate) const KUBECTL_RESTART: &str = "kubectl.kubernetes.io/restartedAt";

/// All of a Deployment that can change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub replicas: u32,
    pub launch: Launch,
    pub max_surge: IntOrString,
    pub max_unavailable: IntOrString,
    /// Carried over, because taking it away would restart the pods a second time.
    pub kubectl_restart: Option<String>,
}

impl Settings {
    pub fn new(
        replicas: u32,
        launch: Launch,
        policy: &RolloutPolicy,
        kubectl_restart: Option<String>,
    ) -> Self {
        Self {
            replicas,
            launch,
            max_surge: policy.max_surge.clone(),
            max_unavailable: policy.max_unavailable.clone(),
            kubectl_restart,
        }
    }
}

pub(crate) fn build(owner: &Owner, revision: &str, template: &Value, settings: &Settings) -> Value {
    let mut template = template.clone();
    let annotations = [
        ("hostpool.dev/secrets", &settings.launch.secrets),
        ("hostpool.dev/restarted", &settings.launch.restart_token),
        (KUBECTL_RESTART, &settings.kubectl_restart),
    ];
    for (key, value) in annotations {
        if let Some(value) = value {
            template["metadata"]["annotations"][key] = json!(value);
        }
    }
    if let Some(image) = &settings.launch.pinned_image
        && let Some(worker) = pod_template::worker_of(&mut template)
    {
        worker["image"] = json!(image);
    }
    if let Some(database) = &settings.launch.database {
        pod_template::replace_database(&mut template, database);
    }
    let spec = json!({
        "replicas": settings.replicas,
        "selector": owner.selector(revision),
        "revisionHistoryLimit": 0,
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {
                "maxSurge": settings.max_surge,
                "maxUnavailable": settings.max_unavailable,
            },
        },
        "template": template,
    });
    owner.child::<Deployment>(revision, json!({"spec": spec}))
}
