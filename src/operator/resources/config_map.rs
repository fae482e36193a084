//! A revision's own copy of the workflow files, which outlives edits and the pruning of the original.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::Owner;
use crate::operator::crd::RevisionSpec;

pub(crate) fn build(owner: &Owner, revision: &str, record: &RevisionSpec) -> Value {
    let mut body = json!({"immutable": true});
    for (name, content) in &record.files {
        match str::from_utf8(&content.0) {
            Ok(text) => body["data"][name] = text.into(),
            Err(_) => body["binaryData"][name] = json!(content),
        }
    }
    owner.child::<ConfigMap>(revision, body)
}
