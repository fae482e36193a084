//! A revision's name and its record.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::json::remove_nulls;
use super::{Owner, pod_template};
use crate::model::fleet::Retention;
use crate::operator::crd::{
    ConditionReason, DatabaseSpec, Explanation, PoolSpec, Profile, RevisionSpec, RevisionState,
    WorkflowHostRevision,
};

const NAME_LENGTH: usize = 10;

pub(crate) type Files = BTreeMap<String, ByteString>;

pub(crate) fn files_of(config_map: ConfigMap) -> Files {
    let mut files = config_map.binary_data.unwrap_or_default();
    for (name, text) in config_map.data.unwrap_or_default() {
        files.insert(name, ByteString(text.into()));
    }
    files
}

/// The name of the revision that a spec and its workflow files describe.
pub(crate) fn name(spec: &PoolSpec, files: &Files) -> String {
    digest(spec, files)[..NAME_LENGTH].to_owned()
}

/// The revision that a spec describes: its name, and its record as it starts out.
pub(crate) fn describe(
    owner: &Owner,
    spec: &PoolSpec,
    files: Files,
) -> Result<(String, RevisionSpec), Explanation> {
    let host = spec.host.clone().unwrap_or_default();
    host.validate()
        .map_err(|error| ConditionReason::InvalidSpec.because(format!("spec.host: {error}")))?;
    let name = name(spec, &files);
    let template = pod_template::render(owner, &name, spec, &host)?;
    let profile = Profile {
        digest: digest(spec, &files),
        image: spec.image.clone(),
        database: spec.database.clone(),
        slots: host.concurrency(),
        serves_all: spec
            .serves
            .as_ref()
            .is_some_and(|serves| serves.all == Some(true)),
        has_files: spec.workflows.is_some(),
        has_sink: spec.event_sink.is_some(),
        retention: host.retention.as_ref().map(|retention| Retention {
            older_than: retention.older_than,
            statuses: retention
                .statuses()
                .iter()
                .map(ToString::to_string)
                .collect(),
        }),
        references: pod_template::references(&template, &owner.child_name(&name)),
    };
    Ok((
        name,
        RevisionSpec {
            template,
            files,
            profile,
            state: RevisionState::default(),
        },
    ))
}

pub(crate) fn build(owner: &Owner, revision: &str, record: &RevisionSpec) -> Value {
    let mut record = owner.child::<WorkflowHostRevision>(revision, json!({"spec": record}));
    // It must outlive the pool for as long as runs may need it.
    record["metadata"]["ownerReferences"] = Value::Null;
    record
}

/// A hash of what the user wrote, and of nothing that the operator adds, so that upgrading it
/// restarts no pod.
fn digest(spec: &PoolSpec, files: &Files) -> String {
    let mut serves = spec.serves.clone();
    if let Some(serves) = &mut serves {
        serves.all = serves.all.filter(|all| *all);
        serves.definitions.iter_mut().for_each(|pairs| pairs.sort());
    }
    let mut input = json!({
        "image": spec.image,
        "database": DatabaseSpec { operator_secret_key_ref: None, ..spec.database.clone() },
        "files": files,
        "serves": serves,
        "eventSink": spec.event_sink,
        "host": spec.host,
        "template": spec.template,
    });
    remove_nulls(&mut input);
    input
        .as_object_mut()
        .expect("it is an object")
        .retain(|_, value| *value != json!({}));
    input.sort_all_objects();
    hex::encode(Sha256::digest(input.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(fields: Value, file: Option<&str>) -> String {
        let mut spec = json!({"image": "example.org/billing:1.4", "database": {"secretKeyRef": {"name": "db", "key": "uri"}}});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let files = file
            .iter()
            .map(|text| ("a.yaml".to_owned(), ByteString(text.as_bytes().into())))
            .collect();
        super::name(&serde_json::from_value(spec).unwrap(), &files)
    }

    /// If this fails, the release would restart every pod of every pool.
    #[test]
    fn the_names_of_revisions_never_change() {
        let full = json!({
            "serves": {"definitions": [{"workflow": "invoice", "version": "2"}]},
            "eventSink": {"url": "https://hooks.example.org/in", "signingSecretKeyRef": {"name": "hooks", "key": "secret"}},
            "host": {"concurrency": 4, "shutdownTimeout": "90s", "retention": {"olderThan": "30d", "statuses": ["FAILED"]}},
            "template": {"spec": {"nodeSelector": {"disk": "ssd"}, "volumes": [{"name": "scratch", "emptyDir": {}}]}},
        });
        assert_eq!(name(json!({}), None), "64d4bf1db3");
        assert_eq!(name(full, Some("id: invoice")), "0f5551ade4");
    }

    #[test]
    fn what_does_not_shape_a_pod_makes_no_revision() {
        let secret = |name| json!({"name": name, "key": "uri"});
        for fields in [
            json!({"replicas": 7, "autoscaling": {"maxReplicas": 3}, "wakeAhead": "1s"}),
            json!({"rollout": {"steps": [{"percent": 5}]}, "oldRevisions": {"keepFor": "1h"}}),
            json!({"host": {}, "template": {}}),
            json!({"paused": true, "disruptionBudget": {"maxUnavailable": 2}}),
            json!({"commonMetadata": {"labels": {"team": "a"}}}),
            json!({"database": {"secretKeyRef": secret("db"), "operatorSecretKeyRef": secret("other")}}),
        ] {
            assert_eq!(
                name(fields.clone(), None),
                name(json!({}), None),
                "{fields}"
            );
        }
        let timeout = |text: &str| name(json!({"host": {"shutdownTimeout": text}}), None);
        assert_eq!(timeout("60s"), timeout("1m"));
    }

    #[test]
    fn whatever_shapes_a_pod_makes_a_revision() {
        let edits = [
            json!({}),
            json!({"image": "example.org/billing:1.5"}),
            json!({"database": {"secretKeyRef": {"name": "db", "key": "uri"}, "schema": "other"}}),
            json!({"serves": {"all": true}}),
            json!({"eventSink": {"url": "log:"}}),
            json!({"host": {"concurrency": 16}}),
            json!({"template": {"metadata": {"labels": {"team": "a"}}}}),
        ];
        let mut names: std::collections::BTreeSet<_> =
            edits.iter().map(|edit| name(edit.clone(), None)).collect();
        names.extend([name(json!({}), Some("a")), name(json!({}), Some("b"))]);
        assert_eq!(names.len(), edits.len() + 2);
    }
}
