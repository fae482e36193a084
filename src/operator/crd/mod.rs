//! The custom resources: the pool that users write, and the record that the operator keeps of each
//! revision.

mod pool;
mod request;
mod revision;
mod rollout;
mod schema;
mod status;

use kube::CustomResourceExt;

pub(crate) use pool::*;
pub(crate) use request::*;
pub(crate) use revision::*;
pub(crate) use rollout::*;
pub(crate) use status::*;

/// An instant, as the resources store it.
pub(crate) type Time = chrono::DateTime<chrono::Utc>;

/// The label that names the pool on each of its children and pods.
pub(crate) const POOL_LABEL: &str = "hostpool.dev/pool";
/// The label that names the revision on each child and pod.
pub(crate) const REVISION_LABEL: &str = "hostpool.dev/revision";
/// The label that gives a pool to the operator of that class.
pub(crate) const CLASS_LABEL: &str = "hostpool.dev/class";

/// Each CustomResourceDefinition as YAML, by the plural of its kind.
pub(crate) fn definitions() -> [(String, String); 2] {
    [WorkflowHostPool::crd(), WorkflowHostRevision::crd()].map(|crd| {
        let mut value = serde_yaml::to_value(&crd).expect("a CRD is plain data");
        join_description_lines(&mut value);
        let yaml = serde_yaml::to_string(&value).expect("a CRD is plain data");
        (crd.spec.names.plural, yaml)
    })
}

/// Descriptions come from wrapped doc comments, and `kubectl explain` wraps them itself.
fn join_description_lines(value: &mut serde_yaml::Value) {
    match value {
        serde_yaml::Value::Mapping(fields) => {
            for (key, field) in fields {
                match field {
                    serde_yaml::Value::String(text) if key == "description" => {
                        *text = text.replace('\n', " ")
                    }
                    _ => join_description_lines(field),
                }
            }
        }
        serde_yaml::Value::Sequence(items) => items.iter_mut().for_each(join_description_lines),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_committed_definitions_are_up_to_date() {
        for (plural, yaml) in definitions() {
            let path = format!("{}/crds/{plural}.yaml", env!("CARGO_MANIFEST_DIR"));
            let committed = std::fs::read_to_string(&path).unwrap();
            assert!(
                committed.ends_with(&yaml),
                "{path} is out of date: run `make generate`"
            );
        }
    }

    #[test]
    fn each_definition_fits_well_within_the_annotation_that_kubectl_apply_writes() {
        for (plural, yaml) in definitions() {
            assert!(
                yaml.len() < 256 * 1024 / 4,
                "{plural} has {} bytes",
                yaml.len()
            );
        }
    }

    #[test]
    fn kubectl_explain_describes_every_field_of_a_pool() {
        fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
            let schema = schema.get("items").unwrap_or(schema);
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                if field.get("description").is_none() {
                    found.push(path.clone());
                }
                undescribed(&path, field, found);
            }
        }
        let crd = serde_json::to_value(WorkflowHostPool::crd()).unwrap();
        let mut found = Vec::new();
        undescribed(
            "whp",
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            &mut found,
        );
        assert_eq!(found, [""; 0]);
    }
}
