//! A worker's pod template, in three layers: our defaults, the user's template, and what the pool's
//! spec dictates.
//!
//! It stays JSON throughout, so that fields of a newer Kubernetes pass through and the API server
//! judges the rest.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::json::{merge, remove_nulls};
use super::{Owner, WORKER};
use crate::model::HostOptions;
use crate::operator::crd::{
    ConditionReason, DatabaseSpec, Explanation, PoolSpec, Reference, ReferenceKind, SecretKeyRef,
};

const PORT: u16 = 8080;
const WORKFLOWS_PATH: &str = "/etc/hostpool/workflows";
const PASSWORD_VOLUME: &str = "hostpool-password";
const PASSWORD_VARIABLE: &str = "HOSTPOOL_DATABASE_PASSWORD_FILE";
const PASSWORD_FOLDER: &str = "/etc/hostpool/database";
/// The unprivileged user of distroless images, so that an image that names none, or root, still
/// starts.
const USER: u32 = 65532;
/// For handing leases back, after the waits for stages and for events.
const EXIT_SECONDS: u64 = 10;

pub(super) fn render(
    owner: &Owner,
    revision: &str,
    spec: &PoolSpec,
    host: &HostOptions,
) -> Result<Value, Explanation> {
    let mut users = spec.template.clone().unwrap_or_else(|| json!({}));
    remove_nulls(&mut users);
    let invalid =
        |message: String| ConditionReason::InvalidSpec.because(format!("spec.template{message}"));
    serde_path_to_error::deserialize::<_, PodTemplateSpec>(&users)
        .map_err(|error| invalid(format!(".{error}")))?;
    let worker = users["spec"]["containers"]
        .as_array()
        .and_then(|all| all.iter().find(|container| container["name"] == WORKER));
    if worker.is_some_and(|worker| worker.get("image").is_some()) {
        return Err(invalid(
            ": remove the image of the container `worker`, which is spec.image".into(),
        ));
    }

    let asked = users["spec"]["terminationGracePeriodSeconds"]
        .as_u64()
        .unwrap_or(0);
    let grace = asked.max((2 * host.shutdown_timeout()).as_secs_f64().ceil() as u64 + EXIT_SECONDS);
    let dictated = dictated(owner, revision, spec, host, grace);
    let mut template = defaults(&users, worker.unwrap_or(&Value::Null));
    // Ours also go in first, because `$(NAME)` finds only earlier variables.
    for layer in [dictated.clone(), users, dictated] {
        merge(&mut template, layer);
    }
    if let Some(secret) = &spec.database.password_secret_key_ref {
        merge(&mut template, password_file(secret));
    }
    Ok(template)
}

/// What passes the `restricted` Pod Security level. A default that the user's own would clash with
/// is left out.
fn defaults(users: &Value, users_worker: &Value) -> Value {
    let mut worker = json!({
        "name": WORKER,
        "args": ["worker"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": PORT},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let own = [
        ("readinessProbe", probe("/readyz", 2, 3)),
        ("livenessProbe", probe("/healthz", 10, 6)),
        (
            "resources",
            json!({"requests": {"cpu": "10m", "memory": "32Mi"}}),
        ),
    ];
    for (field, default) in own {
        if users_worker.get(field).is_none() {
            worker[field] = default;
        }
    }

    let mut pod = json!({
        // A Service named like one of our options would otherwise set it.
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    if users["spec"]["securityContext"]
        .get("runAsNonRoot")
        .is_none()
    {
        pod["securityContext"]["runAsUser"] = USER.into();
    }
    if users["spec"].get("serviceAccountName").is_none() {
        pod["automountServiceAccountToken"] = false.into();
    }
    if !users_worker["volumeMounts"]
        .as_array()
        .is_some_and(|mounts| mounts.iter().any(|mount| mount["mountPath"] == "/tmp"))
    {
        pod["volumes"] = json!([{"name": "hostpool-tmp", "emptyDir": {}}]);
        worker["volumeMounts"] = json!([{"name": "hostpool-tmp", "mountPath": "/tmp"}]);
    }
    pod["containers"] = json!([worker]);
    let annotations = json!({"kubectl.kubernetes.io/default-container": WORKER});
    json!({"metadata": {"annotations": annotations}, "spec": pod})
}

fn dictated(
    owner: &Owner,
    revision: &str,
    spec: &PoolSpec,
    host: &HostOptions,
    grace_seconds: u64,
) -> Value {
    let mut worker = json!({
        "name": WORKER,
        "image": spec.image,
        "ports": [{"name": "http", "containerPort": PORT}],
        "env": environment(owner, revision, spec, host),
    });
    let mut pod = json!({"terminationGracePeriodSeconds": grace_seconds});
    if spec.workflows.is_some() {
        // Executable, so that a stage can run a script beside its workflow.
        let files = json!({"name": owner.child_name(revision), "defaultMode": 0o555});
        pod["volumes"] = json!([{"name": "hostpool-workflows", "configMap": files}]);
        worker["volumeMounts"] =
            json!([{"name": "hostpool-workflows", "mountPath": WORKFLOWS_PATH, "readOnly": true}]);
    }
    pod["containers"] = json!([worker]);
    json!({"metadata": {"labels": owner.labels(revision)}, "spec": pod})
}

fn environment(owner: &Owner, revision: &str, spec: &PoolSpec, host: &HostOptions) -> Vec<Value> {
    let database = &spec.database;
    let sink = spec.event_sink.as_ref();
    let serves = spec
        .serves
        .as_ref()
        .map(|serves| match &serves.definitions {
            Some(pairs) => pairs
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
            None => "all".into(),
        });
    let texts = [
        ("HOSTPOOL_POOL", Some(owner.key())),
        ("HOSTPOOL_REVISION", Some(revision.into())),
        ("HOSTPOOL_LISTEN", Some(format!("[::]:{PORT}"))),
        (
            "HOSTPOOL_WORKFLOWS",
            spec.workflows.as_ref().map(|_| WORKFLOWS_PATH.into()),
        ),
        ("HOSTPOOL_SCHEMA", database.schema.clone()),
        ("HOSTPOOL_SERVES", serves),
        (
            "HOSTPOOL_EVENT_SINK",
            sink.and_then(|sink| sink.url.clone()),
        ),
    ];
    let sink_secrets = [
        (
            "HOSTPOOL_EVENT_SINK",
            sink.and_then(|sink| sink.url_secret_key_ref.as_ref()),
        ),
        (
            "HOSTPOOL_EVENT_SINK_SECRET",
            sink.and_then(|sink| sink.signing_secret_key_ref.as_ref()),
        ),
    ];
    let fields = [
        ("HOSTPOOL_POD", "metadata.name"),
        ("HOSTPOOL_POD_UID", "metadata.uid"),
    ];

    let texts = texts
        .into_iter()
        .filter_map(|(name, text)| Some((name, text?)))
        .chain(host.env());
    // The kubelet would expand `$(NAME)`.
    let texts = texts.map(|(name, text)| json!({"name": name, "value": text.replace('$', "$$")}));
    let secrets = database
        .worker_secrets()
        .into_iter()
        .chain(sink_secrets)
        .filter_map(|(name, key)| Some(secret_variable(name, key?)));
    let fields = fields
        .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    texts.chain(secrets).chain(fields).collect()
}

fn secret_variable(name: &str, key: &SecretKeyRef) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": key}})
}

/// The layer that gives the worker its password as a file, which the kubelet keeps up to date.
fn password_file(secret: &SecretKeyRef) -> Value {
    let items = json!([{"key": secret.key, "path": "password"}]);
    let source = json!({"secretName": secret.name, "items": items});
    let worker = json!({
        "name": WORKER,
        "env": [{"name": PASSWORD_VARIABLE, "value": format!("{PASSWORD_FOLDER}/password")}],
        "volumeMounts": [{"name": PASSWORD_VOLUME, "mountPath": PASSWORD_FOLDER, "readOnly": true}],
    });
    let volume = json!({"name": PASSWORD_VOLUME, "secret": source});
    json!({"spec": {"containers": [worker], "volumes": [volume]}})
}

/// The worker's container in a rendered template.
pub(super) fn worker_of(template: &mut Value) -> Option<&mut Value> {
    let containers = template["spec"]["containers"].as_array_mut()?;
    containers.iter_mut().find(|it| it["name"] == WORKER)
}

/// Has a rendered template's worker reach the database through other Secrets.
pub(super) fn replace_database(template: &mut Value, database: &DatabaseSpec) {
    let had_password = remove_named(&mut template["spec"], "volumes", PASSWORD_VOLUME);
    let Some(worker) = worker_of(template) else {
        return;
    };
    if had_password {
        remove_named(worker, "volumeMounts", PASSWORD_VOLUME);
        remove_named(worker, "env", PASSWORD_VARIABLE);
    }
    for (name, key) in database.worker_secrets() {
        remove_named(worker, "env", name);
        if let Some(key) = key
            && let Some(variables) = worker["env"].as_array_mut()
        {
            // First, because `$(NAME)` finds only earlier variables.
            variables.insert(0, secret_variable(name, key));
        }
    }
    if let Some(secret) = &database.password_secret_key_ref {
        merge(template, password_file(secret));
    }
}

/// Removes the entry of this name from one of an object's lists, and says whether it was there.
fn remove_named(object: &mut Value, list: &str, name: &str) -> bool {
    let entries = object.get_mut(list).and_then(Value::as_array_mut);
    entries.is_some_and(|all| all.extract_if(.., |it| it["name"] == name).count() > 0)
}

/// The Secrets and ConfigMaps that a pod of this template cannot start without, but for its own
/// snapshot.
pub(super) fn references(template: &Value, snapshot: &str) -> Vec<Reference> {
    fn visit(value: &Value, found: &mut BTreeSet<Reference>) {
        for item in value.as_array().into_iter().flatten() {
            visit(item, found);
        }
        for (field, value) in value.as_object().into_iter().flatten() {
            let kind = match field.as_str() {
                "secretKeyRef" | "secretRef" | "secret" => ReferenceKind::Secret,
                "configMapKeyRef" | "configMapRef" | "configMap" => ReferenceKind::ConfigMap,
                _ => {
                    visit(value, found);
                    continue;
                }
            };
            if let Some(name) = value["name"]
                .as_str()
                .or(value["secretName"].as_str())
                .filter(|_| value["optional"] != true)
            {
                found.insert(Reference {
                    kind,
                    name: name.into(),
                    key: value["key"].as_str().map(Into::into),
                });
            }
        }
    }
    let mut found = BTreeSet::new();
    visit(&template["spec"], &mut found);
    found
        .into_iter()
        .filter(|reference| reference.name != snapshot)
        .collect()
}

/// The Secrets that a template's containers read whole, as variables.
pub(crate) fn env_secrets(template: &Value) -> Vec<String> {
    let mut names = BTreeSet::new();
    for list in ["initContainers", "containers"] {
        for container in template["spec"][list].as_array().into_iter().flatten() {
            for source in container["envFrom"].as_array().into_iter().flatten() {
                names.extend(source["secretRef"]["name"].as_str().map(str::to_owned));
            }
        }
    }
    names.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(fields: Value) -> Result<Value, Explanation> {
        let mut spec = json!({"image": "billing:1", "database": {"secretKeyRef": {"name": "db", "key": "uri"}}});
        merge(&mut spec, fields);
        let spec: PoolSpec = serde_json::from_value(spec).unwrap();
        let owner = Owner {
            namespace: "shop".into(),
            name: "billing".into(),
            uid: "u".into(),
        };
        render(&owner, "r1", &spec, &spec.host.clone().unwrap_or_default())
    }

    fn variable<'a>(template: &'a Value, name: &str) -> &'a Value {
        template["spec"]["containers"][0]["env"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["name"] == name)
            .unwrap()
    }

    #[test]
    fn a_users_template_adds_to_the_worker_but_cannot_change_who_it_is() {
        let containers = json!([
            {"name": "proxy", "image": "proxy:1"},
            {"name": "worker", "readinessProbe": {"exec": {"command": ["true"]}}, "securityContext": {"readOnlyRootFilesystem": false},
             "env": [{"name": "REGION", "value": "eu"}, {"name": "DATABASE_URL", "value": "elsewhere"}]},
        ]);
        let users = json!({"metadata": {"labels": {"team": "a", "hostpool.dev/revision": "x"}}, "spec": {"containers": containers}});
        let template = rendered(json!({"template": users})).unwrap();
        let worker = &template["spec"]["containers"][0];
        assert_eq!(template["spec"]["containers"][1], containers[0]);
        assert_eq!(worker["readinessProbe"], containers[1]["readinessProbe"]);
        assert_eq!(worker["securityContext"]["readOnlyRootFilesystem"], false);
        assert_eq!(
            worker["securityContext"]["capabilities"]["drop"],
            json!(["ALL"])
        );
        assert_eq!(
            worker["env"].as_array().unwrap().last(),
            Some(&containers[1]["env"][0]),
            "it may refer to ours"
        );
        assert_eq!(variable(&template, "DATABASE_URL").get("value"), None);
        assert_eq!(template["metadata"]["labels"]["team"], "a");
        assert_eq!(
            template["metadata"]["labels"]["hostpool.dev/revision"],
            "r1"
        );
    }

    #[test]
    fn the_grace_period_covers_both_waits_of_a_shutdown() {
        for (asked, expected) in [(1, 130), (500, 500)] {
            let fields = json!({"host": {"shutdownTimeout": "1m"}, "template": {"spec": {"terminationGracePeriodSeconds": asked}}});
            assert_eq!(
                rendered(fields).unwrap()["spec"]["terminationGracePeriodSeconds"],
                expected
            );
        }
    }

    #[test]
    fn a_password_file_comes_and_goes_with_the_database_that_a_revision_follows() {
        let database = |password: Value| json!({"secretKeyRef": {"name": "db", "key": "uri"}, "passwordSecretKeyRef": password});
        let token = |name| json!({"name": name, "key": "token"});
        let mut template = rendered(json!({"database": database(token("first"))})).unwrap();
        for (password, expected) in [
            (token("second"), &["db", "second"][..]),
            (Value::Null, &["db"]),
        ] {
            let has_password = !password.is_null();
            replace_database(
                &mut template,
                &serde_json::from_value(database(password)).unwrap(),
            );
            let names: Vec<_> = references(&template, "")
                .into_iter()
                .map(|it| it.name)
                .collect();
            assert_eq!(names, expected);
            assert_eq!(template.to_string().contains(PASSWORD_FOLDER), has_password);
        }
    }

    #[test]
    fn a_sink_url_is_not_expanded() {
        let template =
            rendered(json!({"eventSink": {"url": "https://example.org/$(DATABASE_URL)"}})).unwrap();
        assert_eq!(
            variable(&template, "HOSTPOOL_EVENT_SINK")["value"],
            "https://example.org/$$(DATABASE_URL)"
        );
    }

    #[test]
    fn a_malformed_template_is_refused_by_its_path() {
        let problem = rendered(json!({"template": {"spec": {"containers": {"name": "worker"}}}}))
            .unwrap_err();
        assert!(
            problem
                .message
                .starts_with("spec.template.spec.containers: invalid type"),
            "{}",
            problem.message
        );
    }

    #[test]
    fn references_are_those_that_a_pod_needs_to_start() {
        let pod = json!({
            "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
            "containers": [{"name": "worker", "envFrom": [{"configMapRef": {"name": "env"}}, {"secretRef": {"name": "x", "optional": true}}]}],
        });
        let template = rendered(
            json!({"workflows": {"configMapRef": {"name": "w"}}, "template": {"spec": pod}}),
        )
        .unwrap();
        let names: Vec<_> = references(&template, "billing-r1")
            .into_iter()
            .map(|reference| reference.name)
            .collect();
        assert_eq!(names, ["db", "tls", "env"]);
    }
}
