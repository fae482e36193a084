//! The cluster, as its driver (`scripts/testcluster` or `scripts/kindcluster`) presents it.

use std::net::IpAddr;
use std::path::Path;

use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::{Run, command, kubectl};

/// The stock image, under the name that the chart and the quickstart give it.
pub const IMAGE: &str = concat!("hostpool:", env!("CARGO_PKG_VERSION"));

pub const BINARIES: [&str; 2] = [
    env!("CARGO_BIN_EXE_hostpool"),
    concat!(env!("CARGO_BIN_EXE_hostpool"), "-operator"),
];

/// What the driver's `run` command has told us.
pub(super) fn setting(name: &str) -> String {
    std::env::var(format!("TESTCLUSTER_{name}")).unwrap_or_else(|_| {
        panic!("this test needs a cluster: run `make test`, or leave it out with `cargo test -- --skip cluster::`")
    })
}

pub fn driver(args: &[&str]) -> Command {
    command(&setting("DRIVER"), args)
}

/// The address at which pods reach a server in this process.
pub fn host_ip() -> IpAddr {
    setting("HOST_IP").parse().unwrap()
}

pub(super) async fn connect() -> kube::Client {
    let file = Kubeconfig::read_from(setting("KUBECONFIG")).unwrap();
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .unwrap()
        .try_into()
        .unwrap()
}

/// Loads the stock image and the CRDs, once.
pub(super) async fn prepare() {
    static PREPARED: OnceCell<()> = OnceCell::const_new();
    let prepare = async || {
        kubectl(&["apply", "-f", "crds"]).ok().await;
        driver(&["image", IMAGE]).args(BINARIES).ok().await;
    };
    PREPARED.get_or_init(prepare).await;
}

/// Loads the image of the quickstart's PostgreSQL, once.
pub async fn postgres_image() {
    static LOADED: OnceCell<String> = OnceCell::const_new();
    LOADED
        .get_or_init(async || driver(&["postgres-image", "postgres:18"]).ok().await)
        .await;
}

/// Loads an image whose entrypoint is one of the crate's examples, and returns its name.
pub async fn example_image(example: &str) -> String {
    let image = format!("localhost/{example}:test");
    load_example(example, &image).await;
    image
}

pub async fn load_example(example: &str, image: &str) {
    let binary = Path::new(env!("CARGO_BIN_EXE_hostpool"))
        .with_file_name("examples")
        .join(example);
    assert!(
        binary.exists(),
        "build the examples first, with `cargo test --no-run`"
    );
    driver(&["image", image]).arg(binary).ok().await;
}
