//! The `hostpool-operator` program: its flags, its probes, and its turns as the leader.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use clap::{Parser, Subcommand};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tokio_util::sync::CancellationToken;

use super::leader::Election;
use super::metrics::OperatorMetrics;
use super::term::Term;
use super::{check, cluster, controller, crd};
use crate::model::Span;
use crate::program::{self, ShutdownSignal};
use crate::telemetry::{self, LogArgs};
use crate::{Error, Reason, Result};

/// Deploys, sizes and heals the pods of each WorkflowHostPool.
#[derive(Parser)]
#[command(name = "hostpool-operator", version)]
struct Flags {
    #[command(subcommand)]
    command: Option<OperatorCommand>,
    /// The namespaces whose pools it manages. Default: all.
    #[arg(
        long,
        env = "HOSTPOOL_NAMESPACES",
        value_delimiter = ',',
        value_name = "NAMES"
    )]
    namespaces: Vec<String>,
    /// Manage the pools whose label hostpool.dev/class has this value. Default: those without the
    /// label.
    #[arg(long, env = "HOSTPOOL_CLASS")]
    class: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(
        long,
        env = "HOSTPOOL_LISTEN",
        default_value = "127.0.0.1:8080",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// The Lease by which the replicas elect a leader.
    #[arg(
        long,
        env = "HOSTPOOL_LEASE_NAME",
        default_value = "hostpool-operator",
        value_name = "NAME"
    )]
    lease_name: String,
    /// The Lease's namespace. Default: the pod's own.
    #[arg(long, env = "HOSTPOOL_LEASE_NAMESPACE", value_name = "NAME")]
    lease_namespace: Option<String>,
    /// How long a standby waits for a leader that has stopped renewing.
    #[arg(
        long,
        env = "HOSTPOOL_LEASE_DURATION",
        default_value = "15s",
        value_name = "DURATION",
        value_parser = at_least_a_second
    )]
    lease_duration: Duration,
    /// How often each pool's Secrets are read, to notice a rotation.
    #[arg(
        long,
        env = "HOSTPOOL_SECRET_POLL_INTERVAL",
        default_value = "15s",
        value_name = "DURATION",
        value_parser = at_least_a_second
    )]
    secret_poll_interval: Duration,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum OperatorCommand {
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`.
    Crd,
    /// Check that these rights let an operator watch its namespaces, and that one is leading.
    Check,
}

fn at_least_a_second(text: &str) -> Result<Duration> {
    let Span(duration) = text.parse()?;
    if duration.as_secs() < 1 {
        return Err(Error::invalid_config("it must be 1s or more"));
    }
    Ok(duration)
}

/// Runs `hostpool-operator` with this process's arguments, until SIGTERM or SIGINT.
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    // The operator mostly waits, and each further thread would cost memory.
    program::run(tokio::runtime::Builder::new_current_thread(), async {
        match flags.command {
            Some(OperatorCommand::Crd) => print_definitions(),
            Some(OperatorCommand::Check) => check(flags).await,
            None => run(flags).await,
        }
    })
}

fn print_definitions() -> Result<()> {
    for (_, yaml) in crd::definitions() {
        write!(std::io::stdout(), "---\n{yaml}")
            .map_err(Error::io("cannot print the definitions"))?;
    }
    Ok(())
}

impl Flags {
    /// `None` stands for all.
    fn watched_namespaces(&self) -> Vec<Option<&str>> {
        let named: BTreeSet<_> = self
            .namespaces
            .iter()
            .filter(|name| !name.is_empty())
            .collect();
        if named.is_empty() {
            return vec![None];
        }
        named.into_iter().map(|name| Some(name.as_str())).collect()
    }

    fn leases(&self, client: &kube::Client) -> Api<Lease> {
        let namespace = self.lease_namespace.as_deref();
        Api::namespaced(
            client.clone(),
            namespace.unwrap_or(client.default_namespace()),
        )
    }
}

async fn connect() -> Result<kube::Client> {
    kube::Client::try_default().await.map_err(|error| {
        let message = format!("cannot find a cluster: {}", cluster::explain(&error));
        Error::invalid_config(Reason::caused_by(message, error))
    })
}

async fn check(flags: Flags) -> Result<()> {
    let client = connect().await?;
    for namespace in flags.watched_namespaces() {
        check::can_watch(&client, namespace).await?;
    }
    let leases = flags.leases(&client);
    let leader = check::leader(&leases, &flags.lease_name, 2 * flags.lease_duration).await?;
    writeln!(std::io::stdout(), "{leader} is leading").map_err(Error::io("cannot print the result"))
}

async fn run(flags: Flags) -> Result<()> {
    let _telemetry = telemetry::init(&flags.log)?;
    let namespaces = flags.watched_namespaces();
    let class = flags.class.as_deref().filter(|class| !class.is_empty());
    let mut shutdown = ShutdownSignal::new()?;

    let client = connect().await?;
    let metrics = Arc::new(OperatorMetrics::new());
    let (listener, _) = crate::net::listen(flags.listen).await?;
    let routes = probes(metrics.clone());
    tokio::spawn(crate::net::serve(
        listener,
        routes,
        CancellationToken::new(),
    ));

    let leases = flags.leases(&client);
    let namespace = leases.namespace().unwrap_or_default();
    let lease = format!("{namespace}/{}", flags.lease_name);
    let mut election = Election::new(leases, flags.lease_name.clone(), flags.lease_duration);
    let terms = async {
        loop {
            tracing::info!("waiting for the Lease {}", flags.lease_name);
            let won = election.win().await;
            tracing::info!("leading");
            metrics.leader.set(1);
            let term = Arc::new(Term::new(
                client.clone(),
                lease.clone(),
                metrics.clone(),
                flags.secret_poll_interval,
            ));
            tokio::select! {
                () = election.hold(won) => tracing::warn!("lost the Lease"),
                () = controller::run(term, &namespaces, class) => {}
            }
            metrics.leader.set(0);
        }
    };
    // Any step of a pass may be the last, so there is nothing to finish.
    tokio::select! {
        () = terms => {}
        () = shutdown.wait() => {}
    }
    election.release().await;
    Ok(())
}

/// These share the one thread with all other work, so a wedged operator fails them. A standby is
/// ready too.
fn probes(metrics: Arc<OperatorMetrics>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
        .route(
            "/metrics",
            get(move || std::future::ready(telemetry::scrape(&metrics.registry))),
        )
}
