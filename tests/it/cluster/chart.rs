//! The Helm chart: its packaging, upgrades, permissions and optional parts.

use kube::ResourceExt;
use serde_json::json;

use super::harness::*;

#[tokio::test]
async fn helm_3_installs_the_packaged_chart_and_an_upgrade_restarts_no_worker() {
    let test = Test::without_operator().await;
    let folder = tempfile::tempdir().unwrap();
    command("helm3", &["package", CHART, "--destination"])
        .arg(folder.path())
        .ok()
        .await;
    let package = format!(
        "{}/hostpool-{}.tgz",
        folder.path().display(),
        env!("CARGO_PKG_VERSION")
    );
    test.operator().install_with("helm3", &package, &[]).await;
    test.workflows(&[ECHO]).await;
    let pool = test.pool("steady", json!({"replicas": 2})).await;
    let before = pool.ready().await;
    let workers = pool.pods.settled(2).await;
    let old_leader = test.operator().leader().await;

    let stock = format!("docker.io/library/{IMAGE}");
    driver(&[
        "exec",
        "ctr",
        "images",
        "tag",
        "--force",
        &stock,
        "localhost/hostpool:next",
    ])
    .ok()
    .await;
    test.operator()
        .install_with(
            "helm",
            &package,
            &["image.repository=localhost/hostpool", "image.tag=next"],
        )
        .await;
    until("a new pod leads", async || {
        test.operator().leader().await.uid() != old_leader.uid()
    })
    .await;

    // Once the new operator has acted on the pool, it has had its chance to replace the pods.
    pool.edit(json!({"replicas": 3})).await;
    let status = pool
        .until("a third pod is ready", |status| {
            status["readyReplicas"] == 3
        })
        .await;
    assert_eq!(
        (status.current(), status.list("revisions").len()),
        (before.current(), 1)
    );
    let after = pool.pods.settled(3).await;
    assert!(workers.iter().all(|pod| {
        after
            .iter()
            .any(|same| same.uid() == pod.uid() && same.restarts() == 0)
    }));
}

#[tokio::test]
async fn with_named_namespaces_the_operator_has_roles_there_and_nothing_else() {
    let test = Test::without_operator().await;
    let elsewhere = format!("{}-operator", test.namespace);
    let values = format!(
        "crds.install=false,replicaCount=1,class={0},namespaces={{{0}}}",
        test.namespace
    );
    let helm = |verb| {
        command(
            "helm",
            &[
                verb,
                "hostpool",
                CHART,
                "--namespace",
                &elsewhere,
                "--set",
                &values,
            ],
        )
    };
    assert!(!helm("template").ok().await.contains("ClusterRole"));
    helm("install").arg("--create-namespace").ok().await;
    test.workflows(&[ECHO]).await;
    test.pool("named", json!({})).await.ready().await;

    let account = format!("system:serviceaccount:{elsewhere}:hostpool-operator");
    for (verb, resource, namespace, allowed) in [
        ("get", "secrets", test.namespace.as_str(), true),
        ("list", "secrets", &test.namespace, false),
        ("watch", "secrets", &test.namespace, false),
        ("get", "secrets", &elsewhere, false),
        ("list", "workflowhostpools", "default", false),
    ] {
        let answer = kubectl(&[
            "auth", "can-i", verb, resource, "-n", namespace, "--as", &account,
        ])
        .outcome("")
        .await;
        assert_eq!(
            answer.is_ok(),
            allowed,
            "{verb} {resource} in {namespace}: {answer:?}"
        );
    }
    kubectl(&["delete", "namespace", &elsewhere, "--wait=false"])
        .ok()
        .await;
}

#[tokio::test]
async fn the_api_answers_other_pods_only_with_its_token() {
    let test = Test::without_operator().await;
    let token = format!("{:032x}", rand::random::<u128>());
    test.secret("api", &[("token", &token)]).await;
    let secrets = "api.database.secretKeyRef.name=database,api.database.secretKeyRef.key=uri,\
                   api.tokenSecretKeyRef.name=api,api.tokenSecretKeyRef.key=token";
    test.operator()
        .install(&["api.enabled=true", "api.replicaCount=1", secrets])
        .await;
    test.workflows(&[ECHO]).await;
    let pool = test.pool("behind", json!({})).await;
    pool.ready().await;
    let caller = pool.pods.settled(1).await[0].name_any();
    let create_run = async |token: &str| {
        let mut wget = test.kubectl(&[
            "exec",
            &caller,
            "--",
            "wget",
            "-qO-",
            "http://hostpool-api:8080/v1/runs",
        ]);
        wget.args([
            "--header",
            &format!("Authorization: Bearer {token}"),
            "--header",
            "Content-Type: application/json",
        ]);
        wget.args(["--post-data", r#"{"workflow": "echo", "input": 7}"#])
            .outcome("")
            .await
    };

    let run = eventually("the API creates a run", async || {
        create_run(&token).await.ok()
    })
    .await;
    let run: serde_json::Value = serde_json::from_str(&run).unwrap();
    test.database
        .completed(&[run["runId"].as_str().unwrap().parse().unwrap()])
        .await;
    let refusal = create_run("another").await.unwrap_err();
    assert!(refusal.contains("401"), "{refusal}");
}

#[tokio::test]
async fn helm_test_passes_only_while_an_operator_leads_and_has_its_rights() {
    let test = Test::without_operator().await;
    let helm_test = async || {
        let passed = command(
            "helm",
            &["test", "hostpool", "--namespace", &test.namespace],
        )
        .outcome("")
        .await
        .is_ok();
        (passed, test.kubectl(&["logs", "hostpool-test"]).ok().await)
    };
    test.operator()
        .install(&["replicaCount=0", "leaseDuration=1s"])
        .await;
    let (passed, log) = helm_test().await;
    assert!(!passed && log.contains("no operator renews"), "{log}");

    test.operator().install(&[]).await;
    test.operator().leader().await;
    let (passed, log) = helm_test().await;
    assert!(passed && log.contains("is leading"), "{log}");

    test.kubectl(&["delete", "rolebinding", "hostpool-operator"])
        .ok()
        .await;
    let (passed, log) = helm_test().await;
    assert!(
        !passed && log.contains("cannot list workflowhostpools"),
        "{log}"
    );
}

#[tokio::test]
async fn the_api_server_accepts_every_optional_part() {
    let test = Test::without_operator().await;
    let mut render = command(
        "helm",
        &[
            "template",
            "everything",
            CHART,
            "--namespace",
            &test.namespace,
        ],
    );
    let rendered = render
        .args([
            "-f",
            "charts/hostpool/ci/everything-values.yaml",
            "--set",
            "crds.install=false",
            "--skip-tests",
        ])
        .ok()
        .await;

    // The test cluster has no Prometheus Operator to judge its three kinds.
    let (monitoring, built_in): (Vec<_>, Vec<_>) = rendered
        .split("\n---\n")
        .partition(|part| part.contains("monitoring.coreos.com"));
    assert_eq!(monitoring.len(), 3);
    let mut apply = test.kubectl(&[
        "apply",
        "--dry-run=server",
        "--warnings-as-errors",
        "-f",
        "-",
    ]);
    let accepted = apply.outcome(&built_in.join("\n---\n")).await.unwrap();
    for object in [
        "networkpolicy.networking.k8s.io/everything-hostpool-api",
        "ingress.networking.k8s.io/everything-hostpool-api",
        "configmap/everything-hostpool-dashboard",
        "configmap/everything-object",
        "configmap/everything-text",
    ] {
        assert!(
            accepted.contains(&format!("{object} created")),
            "{accepted}"
        );
    }
    for path in ["/tmp", "/blobs", "/etc/roots"] {
        assert!(rendered.contains(&format!("mountPath: {path}")), "{path}");
    }
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() {
    for (values, named) in [
        ("replicas=3", "replicas"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("leaseDuration=15", "leaseDuration"),
        ("api.enabled=true", "api.database.secretKeyRef"),
        ("api.ingress.enabled=true", "needs api.enabled"),
        (
            "api.enabled=true,api.database.secretKeyRef.name=a,api.database.secretKeyRef.key=b",
            "api.tokenSecretKeyRef",
        ),
    ] {
        let error = command("helm", &["template", CHART, "--set", values])
            .outcome("")
            .await
            .unwrap_err();
        assert!(error.contains(named), "{values}: {error}");
    }
}
