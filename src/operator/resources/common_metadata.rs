//! The labels and annotations that a pool asks for on its children.
//!
//! A child notes which it was given, so that they can be taken away again without touching those of
//! others.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::json::merge;
use crate::operator::crd::CommonMetadata;

const APPLIED: &str = "hostpool.dev/common-metadata";

fn is_reserved(key: &str) -> bool {
    key.starts_with("hostpool.dev/")
        || ["app.kubernetes.io/name", "app.kubernetes.io/managed-by"].contains(&key)
}

/// What a child has been given.
pub(crate) fn applied_to(child: &ObjectMeta) -> CommonMetadata {
    let note = child.annotations.as_ref().and_then(|all| all.get(APPLIED));
    note.and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

/// Adds it to a child that is yet to be created.
pub(crate) fn add(child: &mut Value, wanted: &CommonMetadata) {
    if let Some(patch) = patch(&CommonMetadata::default(), wanted) {
        merge(child, patch);
    }
}

/// The merge patch that takes a child from `applied` to `wanted`, if they differ.
pub(crate) fn patch(applied: &CommonMetadata, wanted: &CommonMetadata) -> Option<Value> {
    if applied == wanted {
        return None;
    }
    let labels = changes(&applied.labels, &wanted.labels);
    let mut annotations = changes(&applied.annotations, &wanted.annotations);
    let note = (*wanted != CommonMetadata::default()).then(|| json!(wanted).to_string());
    annotations.insert(APPLIED.into(), note);
    Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// `None` removes a key.
fn changes(
    applied: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
) -> BTreeMap<String, Option<String>> {
    let keys = applied.keys().chain(wanted.keys());
    keys.filter(|key| !is_reserved(key))
        .map(|key| (key.clone(), wanted.get(key).cloned()))
        .collect()
}
