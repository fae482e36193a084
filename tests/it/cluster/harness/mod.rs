//! What the cluster tests share: for each test a namespace, a database and an operator.

mod cluster;
mod command;
mod database;
mod operator;
mod pods;
mod pool;
mod receiver;
mod stream;

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::{Api, Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

pub use cluster::{BINARIES, IMAGE, driver, example_image, host_ip, load_example, postgres_image};
pub use command::{Run, command, kubectl};
pub use database::Database;
pub use operator::{CHART, Operator};
pub use pods::{PodExt, Pods};
pub use pool::{Pool, Status};
pub use receiver::{Event, Events, Mode, Receiver};
pub use stream::Stream;

pub use crate::common::patience::*;

/// The workflow `echo`, whose output is its input.
pub const ECHO: &str = "{id: echo, stages: [{id: echo, exec: [cat]}]}";

/// How many tests share the cluster at a time.
const SEATS: u32 = 4;
static CLUSTER: Semaphore = Semaphore::const_new(SEATS as usize);

/// One test's share of the cluster. If the test fails, it prints the state of its namespace.
pub struct Test {
    /// Enforces the `restricted` Pod Security level, and holds the Secret `database`, with the key
    /// `uri`.
    pub namespace: String,
    pub database: Database,
    pub kube: kube::Client,
    _seats: SemaphorePermit<'static>,
}

impl Test {
    /// Starts a test, with an operator of its own.
    pub async fn start() -> Self {
        let test = Self::without_operator().await;
        test.operator().install(&[]).await;
        test
    }

    pub async fn without_operator() -> Self {
        Self::with_seats(1).await
    }

    /// Starts a test that has the cluster to itself, so it may disturb the CRDs, PostgreSQL or the
    /// node. It has no operator yet.
    pub async fn exclusive() -> Self {
        // Queue behind the others, or the cluster would have to empty again and again between them.
        tokio::time::sleep(Duration::from_millis(500)).await;
        Self::with_seats(SEATS).await
    }

    async fn with_seats(seats: u32) -> Self {
        let seats = CLUSTER.acquire_many(seats).await.unwrap();
        let kube = cluster::connect().await;
        cluster::prepare().await;

        let namespace = format!("test-{:08x}", rand::random::<u32>());
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        apply(
            &Api::<Namespace>::all(kube.clone()),
            &namespace,
            json!({"metadata": {"labels": labels}}),
        )
        .await;
        let database = Database::create().await;
        let test = Self {
            namespace,
            database,
            kube,
            _seats: seats,
        };
        test.secret("database", &[("uri", &test.database.pod_url())])
            .await;
        test
    }

    /// Gives up the test's namespace for one that the test will create itself.
    pub async fn move_to(&mut self, namespace: &str) {
        let old = std::mem::replace(&mut self.namespace, namespace.to_owned());
        kubectl(&["delete", "namespace", &old, "--wait=false"])
            .ok()
            .await;
    }

    pub fn api<K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.kube.clone(), &self.namespace)
    }

    pub fn operator(&self) -> Operator<'_> {
        Operator(self)
    }

    /// Creates or replaces a Secret.
    pub async fn secret(&self, name: &str, entries: &[(&str, &str)]) {
        apply(
            &self.api::<Secret>(),
            name,
            json!({"stringData": object(entries)}),
        )
        .await;
    }

    /// Creates or replaces a ConfigMap.
    pub async fn config_map(&self, name: &str, entries: &[(&str, &str)]) {
        apply(
            &self.api::<ConfigMap>(),
            name,
            json!({"data": object(entries)}),
        )
        .await;
    }

    /// Creates or replaces the ConfigMap `workflows`, with a file for each of these workflows.
    pub async fn workflows(&self, workflows: &[&str]) {
        let names: Vec<_> = (0..workflows.len())
            .map(|index| format!("{index}.yaml"))
            .collect();
        let files: Vec<_> = names
            .iter()
            .map(String::as_str)
            .zip(workflows.iter().copied())
            .collect();
        self.config_map("workflows", &files).await;
    }

    /// Creates a pool of the stock image, the test's database and the ConfigMap `workflows`.
    /// Each field of `spec` replaces or adds to these, and `null` removes one.
    pub async fn pool(&self, name: &str, spec: Value) -> Pool {
        let mut fields = json!({
            "image": IMAGE,
            "database": {"secretKeyRef": {"name": "database", "key": "uri"}},
            "workflows": {"configMapRef": {"name": "workflows"}},
        });
        let merged = fields.as_object_mut().unwrap();
        merged.extend(spec.as_object().expect("a spec is an object").clone());
        merged.retain(|_, value| !value.is_null());
        let pool = Pool::named(self, name);
        pool.create(&self.namespace, fields).await;
        pool
    }

    /// The pods of the test's namespace that match a label selector.
    pub fn pods(&self, selector: &str) -> Pods {
        Pods::new(self.kube.clone(), &self.namespace, selector)
    }

    /// `kubectl`, in the test's namespace.
    pub fn kubectl(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = kubectl(&["--namespace", &self.namespace]);
        command.args(args);
        command
    }

    /// The `hostpool` command, on the test's database and cluster.
    pub fn hostpool(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = command(env!("CARGO_BIN_EXE_hostpool"), args);
        command.env("DATABASE_URL", self.database.url());
        command
    }

    fn print_state(&self) {
        let logs = [
            "logs",
            "--prefix",
            "--ignore-errors",
            "--tail=40",
            "--selector=app.kubernetes.io/name",
        ];
        let statuses = [
            "get",
            "whp",
            "-o",
            "jsonpath={range .items[*]}{.status}{'\\n'}{end}",
        ];
        for args in [
            &statuses[..],
            &["get", "deployments,pods"],
            &["events"],
            &logs,
        ] {
            let Ok(output) = self.kubectl(args).as_std_mut().output() else {
                continue;
            };
            println!("---- kubectl {}", args.join(" "));
            let is_routine =
                |line: &&str| line.contains(" Normal ") && !line.contains("WorkflowHostPool/");
            String::from_utf8_lossy(&output.stdout)
                .lines()
                .filter(|line| !is_routine(line))
                .for_each(|line| println!("{line}"));
        }
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_state();
        }
        // The database is left for the pods that are still draining. It goes with the cluster.
        let _ = kubectl(&["delete", "namespace", &self.namespace, "--wait=false"])
            .as_std_mut()
            .output();
    }
}

/// Creates or replaces an object, given without its type and name.
pub async fn apply<K>(api: &Api<K>, name: &str, mut object: Value)
where
    K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    object["metadata"]["name"] = name.into();
    api.patch(
        name,
        &PatchParams::apply("tests").force(),
        &Patch::Apply(object),
    )
    .await
    .unwrap();
}

fn object(entries: &[(&str, &str)]) -> Map<String, Value> {
    entries
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.into()))
        .collect()
}
