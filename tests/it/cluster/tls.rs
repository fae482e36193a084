//! A PostgreSQL as CloudNativePG sets one up: TLS with a private CA, and Secrets of its own shape.

use serde_json::{Value, json};

use super::harness::*;

/// Takes the server's name and namespace, and prints the CA's certificate, then the server's
/// certificate and key.
const ISSUE: &str = r#"
cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT
new="openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
$new -subj /CN=authority -keyout ca.key -out ca.crt
$new -subj "/CN=$1" -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
  -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:$1,DNS:$1.$2,DNS:$1.$2.svc"
cat ca.crt tls.crt tls.key
"#;

async fn issue(test: &Test) -> [String; 3] {
    let pem = command(
        "bash",
        &["-euc", ISSUE, "issue", "trial-postgres", &test.namespace],
    )
    .ok()
    .await;
    let parts: Vec<_> = pem
        .split("-----BEGIN")
        .skip(1)
        .map(|rest| format!("-----BEGIN{rest}"))
        .collect();
    parts.try_into().unwrap()
}

/// Starts the quickstart's PostgreSQL so that it refuses any connection without TLS.
async fn start_postgres(test: &Test, certificate: &str, key: &str) {
    postgres_image().await;
    let rules = "local all all trust\nhostssl all all all scram-sha-256\n";
    test.secret(
        "server",
        &[
            ("tls.crt", certificate),
            ("tls.key", key),
            ("pg_hba.conf", rules),
        ],
    )
    .await;
    let with_tls = json!({"spec": {"template": {"spec": {
        "securityContext": {"fsGroup": 999},
        "volumes": [{"name": "tls", "secret": {"secretName": "server", "defaultMode": 0o640}}],
        "containers": [{
            "name": "postgres",
            "args": ["--ssl=on", "--ssl_cert_file=/tls/tls.crt", "--ssl_key_file=/tls/tls.key", "--hba_file=/tls/pg_hba.conf"],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        }],
    }}}});
    let manifest = include_str!("../../../deploy/quickstart/postgres.yaml");
    let (secret_and_service, deployment) = manifest.rsplit_once("---\n").unwrap();
    let mut patch = test.kubectl(&[
        "patch",
        "--local",
        "-f",
        "-",
        "-o",
        "yaml",
        "--patch",
        &with_tls.to_string(),
    ]);
    let deployment = patch.outcome(deployment).await.unwrap();
    test.kubectl(&["apply", "-f", "-"])
        .outcome(&format!("{secret_and_service}---\n{deployment}"))
        .await
        .unwrap();
    test.pods("app.kubernetes.io/name=trial-postgres")
        .settled(1)
        .await;
}

#[tokio::test]
async fn workers_and_operator_use_a_cloudnativepg_secret_and_trust_only_its_ca() {
    let test = Test::start().await;
    let [authority, certificate, key] = issue(&test).await;
    start_postgres(&test, &certificate, &key).await;
    let uri = format!(
        "postgresql://hostpool:trial@trial-postgres.{}:5432/hostpool?sslmode=require",
        test.namespace
    );
    let app = [
        ("username", "hostpool"),
        ("password", "trial"),
        ("host", "trial-postgres"),
        ("port", "5432"),
        ("uri", &uri),
    ];
    test.secret("cluster-app", &app).await;
    test.secret("cluster-ca", &[("ca.crt", &authority)]).await;
    test.secret("another-ca", &[("ca.crt", &issue(&test).await[0])])
        .await;
    test.workflows(&[ECHO]).await;
    let trusting = |authority| {
        json!({"database": {
            "secretKeyRef": {"name": "cluster-app", "key": "uri"},
            "caSecretKeyRef": {"name": authority, "key": "ca.crt"},
        }})
    };
    let (right, wrong) = (
        test.pool("right", trusting("cluster-ca")).await,
        test.pool("wrong", trusting("another-ca")).await,
    );

    assert!(right.ready().await.is("DatabaseReachable"));
    let pod = right.pods.settled(1).await.remove(0).metadata.name.unwrap();
    let create = [
        "exec", &pod, "--", "hostpool", "run", "create", "echo", "--input", "7", "--wait", "-o",
        "json",
    ];
    assert_eq!(test.kubectl(&create).json().await["output"], Value::from(7));

    let status = wrong
        .until("it is refused", |status| {
            status.condition("DatabaseReachable")["status"] == "False"
        })
        .await;
    assert!(
        status.condition("DatabaseReachable")["message"]
            .as_str()
            .unwrap()
            .contains("certificate"),
        "{status:?}"
    );
    until("its worker refuses the server too", async || {
        let logs = test
            .kubectl(&["logs", "--selector=hostpool.dev/pool=wrong"])
            .outcome("")
            .await;
        logs.is_ok_and(|logs| logs.contains("certificate"))
    })
    .await;
    assert!(!wrong.pods.list().await.iter().any(|pod| pod.is_ready()));
}
