//! A pool's `rollout`. Its doc comments are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{CelRule, any_value, count_or_percent, seconds};
use crate::model::Span;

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
    /// How long a pod that a deploy or a scale-in removes may go on with its running stages. By
    /// default, `host.jobAbsoluteTimeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_timeout: Option<Span>,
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
    /// A revision is rolled back if a stage fails on it more often than on the revision before, by
    /// more than this many percentage points, or hangs. 100 turns that off.
    #[schemars(range(max = 100))]
    pub max_failure_percent: u32,
    /// How many executions of a stage must have ended on a revision before `maxFailurePercent`
    /// applies.
    #[schemars(range(min = 1))]
    pub min_sample_size: u32,
    /// How long a revision is still judged, and may be rolled back, after it has become current.
    pub watch: Span,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        Self {
            max_surge: IntOrString::String("25%".into()),
            max_unavailable: IntOrString::Int(0),
            progress_deadline: seconds::<600>(),
            drain_timeout: None,
            gate: None,
            steps: Vec::new(),
            max_failure_percent: 20,
            min_sample_size: 20,
            watch: seconds::<300>(),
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
