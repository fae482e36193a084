//! The spec of a `WorkflowHostPool`. Its doc comments are what `kubectl explain` prints.
//!
//! A field that names a revision must have no default in the schema: the API server would store it,
//! and a later change of the default would restart every pod.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{CelRule, OBJECT_NAME, any_object, count_or_percent, one, seconds};
use super::{PoolStatus, RolloutPolicy};
use crate::model::{HostOptions, Pair, Span};

/// What the pool should run, and how it is deployed and sized.
#[derive(CustomResource, JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[kube(
    group = "hostpool.dev",
    version = "v1alpha1",
    kind = "WorkflowHostPool",
    doc = "A fleet of workers that run durable workflows from one PostgreSQL database.",
    shortname = "whp",
    category = "hostpool",
    namespaced,
    status = "PoolStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Pods", type_ = "integer", json_path = ".status.readyPods"),
    printcolumn(name = "Unserved", type_ = "integer", json_path = ".status.unservedRuns"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.currentRevision"),
    printcolumn(name = "Sink", type_ = "string", json_path = ".status.eventSink.status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("size(self.metadata.name) <= 52 && !self.metadata.name.contains('.')")
        .message("use a name of at most 52 characters, without dots: the names of the pods are made from it")
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolSpec {
    /// The worker's image. Its entrypoint is `hostpool` or a worker of your own, and gets the
    /// argument `worker`.
    #[schemars(length(min = 1))]
    pub image: String,
    /// How many pods the current revision has. Ignored while `autoscaling` is set.
    #[serde(default = "one")]
    #[schemars(range(max = 10_000))]
    pub replicas: u32,
    /// The PostgreSQL database that holds the runs.
    pub database: DatabaseSpec,
    /// Workflow files to mount in the pods. Leave it out if the image brings its own workflows.
    pub workflows: Option<WorkflowsSpec>,
    /// The workflow versions that the pods take work for. By default, all that the worker has.
    pub serves: Option<ServesSpec>,
    /// Where the events of runs are delivered. Without it, none are stored.
    pub event_sink: Option<EventSinkSpec>,
    /// The options of each worker. A duration is written like `250ms`, `10s`, `5m` or `7d`.
    #[schemars(transform = CelRule {
        rule: "[has(self.jobHeartbeatInterval) ? self.jobHeartbeatInterval : '60s', has(self.staleLeaseThreshold) ? self.staleLeaseThreshold : '5m']\
         .map(span, span.contains('d') ? duration('24h') : duration(span)).isSorted()",
        message: "make `jobHeartbeatInterval` (60s by default) shorter than `staleLeaseThreshold`, or every lease would run out",
    })]
    pub host: Option<HostOptions>,
    /// A pod template to merge with the operator's. Its container named `worker` is the worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub template: Option<Value>,
    /// Sizes the pool by its due and running jobs, in place of `replicas`.
    pub autoscaling: Option<Autoscaling>,
    /// Starts no rollout, and holds one that is under way. Scaling, waking, healing and rollbacks
    /// go on.
    #[serde(default)]
    pub paused: bool,
    /// How many of a revision's pods a node drain may take at a time.
    #[serde(default)]
    pub disruption_budget: DisruptionBudget,
    /// Labels and annotations for the objects that the operator makes. For pods, use `template`.
    #[serde(default)]
    pub common_metadata: CommonMetadata,
    /// How a new revision takes over.
    #[serde(default)]
    pub rollout: RolloutPolicy,
    /// What becomes of a revision that has been replaced.
    #[serde(default)]
    pub old_revisions: OldRevisions,
    /// How long before its next timer a revision without pods gets one. Make it the time that a pod
    /// takes to start.
    #[serde(default = "seconds::<30>")]
    pub wake_ahead: Span,
}

impl PoolSpec {
    pub fn drain_timeout(&self) -> Duration {
        match self.rollout.drain_timeout {
            Some(timeout) => timeout.into(),
            None => match self.host.clone().unwrap_or_default().job_absolute_timeout() {
                Duration::ZERO => Duration::MAX,
                longest_stage => longest_stage,
            },
        }
    }

    /// The fewest pods that the pool may have.
    pub fn min_pods(&self) -> u32 {
        match &self.autoscaling {
            Some(scaling) => scaling.min_replicas,
            None => self.replicas,
        }
    }

    /// The most pods that the pool may have.
    pub fn max_pods(&self) -> u32 {
        match &self.autoscaling {
            Some(scaling) => scaling.max_replicas.max(scaling.min_replicas),
            None => self.replicas,
        }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DatabaseSpec {
    /// The database's URL. A host without a dot is taken as a Service in the pool's namespace.
    pub secret_key_ref: SecretKeyRef,
    /// A URL that bypasses a transaction pooler, on which workers listen for new work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct_secret_key_ref: Option<SecretKeyRef>,
    /// The PEM certificate of a private CA. With it, the server's certificate and name are
    /// verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_key_ref: Option<SecretKeyRef>,
    /// The password, in place of any in the URLs. Workers read it from a file for each connection,
    /// so a new one restarts nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret_key_ref: Option<SecretKeyRef>,
    /// A URL of the same database for the operator, if it cannot use the workers' one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_secret_key_ref: Option<SecretKeyRef>,
    /// The schema that holds the tables. By default, `hostpool`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[a-z0-9_]{1,50}$"))]
    pub schema: Option<String>,
}

impl DatabaseSpec {
    pub fn has_same_worker_secrets(&self, other: &Self) -> bool {
        self.worker_secrets() == other.worker_secrets()
            && self.password_secret_key_ref == other.password_secret_key_ref
    }

    /// The variables by which a worker reaches the database, and the Secret key of each.
    pub fn worker_secrets(&self) -> [(&'static str, Option<&SecretKeyRef>); 3] {
        [
            ("DATABASE_URL", Some(&self.secret_key_ref)),
            (
                "HOSTPOOL_DATABASE_DIRECT_URL",
                self.direct_secret_key_ref.as_ref(),
            ),
            ("HOSTPOOL_DATABASE_CA", self.ca_secret_key_ref.as_ref()),
        ]
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub(crate) struct SecretKeyRef {
    /// The name of a Secret in the pool's namespace.
    #[schemars(pattern(OBJECT_NAME))]
    pub name: String,
    /// The key in that Secret.
    #[schemars(length(min = 1))]
    pub key: String,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkflowsSpec {
    /// A ConfigMap of workflow files and the scripts that they run. Editing it makes a new
    /// revision.
    pub config_map_ref: ConfigMapRef,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub(crate) struct ConfigMapRef {
    /// The name of a ConfigMap in the pool's namespace.
    #[schemars(pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[schemars(transform = CelRule {
    rule: "(has(self.all) && self.all) != has(self.definitions)",
    message: "set either `all: true` or `definitions`, or leave `serves` out",
})]
pub(crate) struct ServesSpec {
    /// Take work for any version of the worker's workflows whose structure fits.
    pub all: Option<bool>,
    /// Take work for exactly these versions. A worker that lacks one of them does not start.
    #[schemars(length(min = 1))]
    pub definitions: Option<Vec<Pair>>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = CelRule {
    rule: "has(self.url) != has(self.urlSecretKeyRef)",
    message: "set either `url` or `urlSecretKeyRef`",
})]
pub(crate) struct EventSinkSpec {
    /// `http(s)://` for a webhook, `nats://` for NATS JetStream, or `log:`.
    #[schemars(length(max = 2048))]
    #[schemars(transform = CelRule {
        rule: "self.matches('^(https?://|nats://|tls://|log:)')",
        message: "start the URL with http://, https://, nats:// or log:",
    })]
    pub url: Option<String>,
    /// The same from a Secret, for a URL that carries credentials.
    pub url_secret_key_ref: Option<SecretKeyRef>,
    /// The key that signs each webhook request, as Standard Webhooks describe.
    pub signing_secret_key_ref: Option<SecretKeyRef>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = CelRule {
    rule: "self.minReplicas <= self.maxReplicas",
    message: "lower `minReplicas` or raise `maxReplicas`: the minimum is above the maximum",
})]
pub(crate) struct Autoscaling {
    /// The fewest pods. With 0, an idle pool has none, and wakes when there is work.
    #[serde(default = "one")]
    pub min_replicas: u32,
    /// The most pods.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_replicas: u32,
    /// How long fewer pods must have been enough before any is removed.
    #[serde(default = "seconds::<300>")]
    pub scale_down_delay: Span,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct OldRevisions {
    /// How long an old revision keeps pods that its runs no longer need.
    pub scale_down_delay: Span,
    /// How long its template is kept after its last run, for a redrive or a quick rollback.
    pub keep_for: Span,
    /// How many templates are kept whose versions another revision serves too.
    pub history_limit: u32,
}

impl Default for OldRevisions {
    fn default() -> Self {
        Self {
            scale_down_delay: seconds::<30>(),
            keep_for: seconds::<{ 7 * 24 * 3600 }>(),
            history_limit: 10,
        }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct DisruptionBudget {
    /// A number of pods, or a percentage that is rounded up. Pods that are not ready count. With
    /// `100%`, no drain waits.
    #[schemars(schema_with = "count_or_percent")]
    pub max_unavailable: IntOrString,
}

impl Default for DisruptionBudget {
    fn default() -> Self {
        Self {
            max_unavailable: IntOrString::Int(1),
        }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub(crate) struct CommonMetadata {
    /// They cannot replace the operator's own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// They cannot replace the operator's own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}
