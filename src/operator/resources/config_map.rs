//! A revision's own copy of the workflow files, which outlives edits and the pruning of the
//! original.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::Owner;
use crate::operator::crd::RevisionSpec;

pub(crate) fn build(owner: &Owner, revision: &str, record: &RevisionSpec) -> Value {
    // An apply is read as YAML, which refuses or changes some of the characters that a text file
    // may hold.
    owner.child::<ConfigMap>(
        revision,
        json!({"immutable": true, "binaryData": record.files}),
    )
}
