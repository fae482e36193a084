//! The spec of a `WorkflowHostPool`. Its doc comments are what `kubectl explain` prints.
//!
//! A field that names a revision must have no default in the schema: the API server would store it,
//! and a later change of the default would restart every pod.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::transform::Transform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PoolStatus, any_object, any_value};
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
    printcolumn(name = "Pods", type_ = "integer", json_path = ".status.readyReplicas"),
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
    /// A URL of the same database for the operator, if it cannot use the workers' one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_secret_key_ref: Option<SecretKeyRef>,
    /// The schema that holds the tables. By default, `hostpool`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[a-z0-9_]{1,50}$"))]
    pub schema: Option<String>,
}

impl DatabaseSpec {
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
#[schemars(transform = CelRule {
    rule: "!(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])",
    message: "raise `maxSurge` or `maxUnavailable`: with both at 0, no pod could be replaced",
})]
pub(crate) struct RolloutPolicy {
    /// How many pods may be added while others are replaced: a number, or a percentage that is
    /// rounded up.
    #[schemars(schema_with = "count_or_percent")]
    pub max_surge: IntOrString,
    /// How many pods may be missing while they are replaced: a number, or a percentage that is
    /// rounded down.
    #[schemars(schema_with = "count_or_percent")]
    pub max_unavailable: IntOrString,
    /// How long a candidate may wait for its next pod to get ready. The clock stops while the
    /// database is unreachable.
    pub progress_deadline: Span,
    /// A run that must complete on the candidate's own pods before they take real work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// The shares that a candidate gets before it takes over: of new runs where the version
    /// changed, else of pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    #[schemars(transform = CelRule {
        rule: "self.map(step, step.percent).isSorted()",
        message: "order the steps by rising `percent`",
    })]
    pub steps: Vec<RolloutStep>,
    /// A candidate that fails more than this share of the runs that end on its pods is rolled back.
    /// 100 turns that off.
    #[schemars(range(max = 100))]
    pub max_failure_percent: u32,
    /// How many runs must have ended on a candidate before `maxFailurePercent` applies.
    #[schemars(range(min = 1))]
    pub min_sample_size: u32,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        Self {
            max_surge: IntOrString::String("25%".into()),
            max_unavailable: IntOrString::Int(0),
            progress_deadline: seconds::<600>(),
            gate: None,
            steps: Vec::new(),
            max_failure_percent: 20,
            min_sample_size: 20,
        }
    }
}

/// How many pods may be added, and how many may be missing, while pods are replaced.
pub(crate) struct ReplacementBudget {
    pub surge: u32,
    pub unavailable: u32,
}

impl RolloutPolicy {
    /// `maxSurge` and `maxUnavailable` as numbers of pods, at least one of them above zero.
    pub fn budget(&self, size: u32) -> ReplacementBudget {
        let hundredths = |amount: &IntOrString| match amount {
            IntOrString::Int(pods) => pods.unsigned_abs().saturating_mul(100),
            IntOrString::String(percent) => {
                size.saturating_mul(percent.trim_end_matches('%').parse().unwrap_or(0))
            }
        };
        let surge = hundredths(&self.max_surge).div_ceil(100);
        let mut unavailable = hundredths(&self.max_unavailable) / 100;
        if surge == 0 && unavailable == 0 {
            unavailable = 1;
        }
        ReplacementBudget { surge, unavailable }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub(crate) struct Gate {
    /// The workflow to run. The candidate must serve it.
    #[schemars(length(min = 1))]
    pub workflow: String,
    /// The run's input. By default, `{}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub input: Option<Value>,
    /// How long the run may take.
    #[serde(default = "seconds::<300>")]
    pub timeout: Span,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub(crate) struct RolloutStep {
    /// The candidate's share.
    #[schemars(range(min = 1, max = 100))]
    pub percent: u32,
    /// How long the step lasts once its pods are ready. Without it, the step waits for `hostpool
    /// pool promote`.
    pub pause: Option<Span>,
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

const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

fn one() -> u32 {
    1
}

fn seconds<const N: u64>() -> Span {
    Span::seconds(N)
}

fn count_or_percent(_: &mut SchemaGenerator) -> Schema {
    let mut schema = json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 4});
    let rule = "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')";
    CelRule {
        rule,
        message: "write a number of pods, such as 1, or a percentage, such as 25%",
    }
    .transform(&mut schema);
    schema
}

/// A CEL rule, which the API server enforces at `kubectl apply`.
struct CelRule {
    rule: &'static str,
    message: &'static str,
}

impl Transform for CelRule {
    fn transform(&mut self, schema: &mut Schema) {
        schema.insert(
            "x-kubernetes-validations".into(),
            json!([{"rule": self.rule, "message": self.message}]),
        );
    }
}
