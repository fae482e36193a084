//! A revision's PodDisruptionBudget.
//!
//! Each revision has its own, so that a candidate's broken pod cannot use up the budget of those
//! that work.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};

use super::Owner;
use crate::operator::crd::DisruptionBudget;

pub(crate) fn build(owner: &Owner, revision: &str, budget: &DisruptionBudget) -> Value {
    // With `minAvailable`, the only pod of a revision could never be evicted.
    let spec = json!({
        "selector": owner.selector(revision),
        "maxUnavailable": budget.max_unavailable,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    owner.child::<PodDisruptionBudget>(revision, json!({"spec": spec}))
}
