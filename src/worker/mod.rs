//! A host as a process: its flags, its signals and its probes. `hostpool worker` and a user's own
//! binary are both this.

mod entry;
pub(crate) mod probes;
mod process;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use self::entry::{Worker, worker, worker_with};
use crate::host::Placement;
use crate::program::ShutdownSignal;
use crate::{DatabaseConfig, Error, Host, HostBuilder, HostOptions, Registry, Result, Serves};

/// The flags of a host.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct WorkerArgs {
    /// A workflow file, or a folder of them. May be repeated.
    #[arg(short, long, env = "HOSTPOOL_WORKFLOWS", value_name = "PATH")]
    pub workflows: Vec<PathBuf>,
    /// The worker's label in stages and logs. Default: the host name.
    #[arg(long, env = "HOSTPOOL_WORKER_ID", value_name = "LABEL")]
    worker_id: Option<String>,
    /// The versions to take jobs of: `all`, or `workflow@version,...`. Default: those that it has.
    #[arg(long, env = "HOSTPOOL_SERVES", value_name = "VERSIONS")]
    serves: Option<Serves>,
    /// Serve workflows that a pool owns, from outside that pool.
    #[arg(long, env = "HOSTPOOL_JOIN")]
    join: bool,
    /// Where events go: `http(s)://...`, `nats://...` or `log:`. Without a sink, none are stored.
    ///
    /// End a webhook's URL in `#single` to have it sent one event a request.
    #[arg(
        long,
        env = "HOSTPOOL_EVENT_SINK",
        hide_env_values = true,
        value_name = "URL"
    )]
    event_sink: Option<String>,
    /// The secret that signs webhooks.
    #[arg(
        long,
        env = "HOSTPOOL_EVENT_SINK_SECRET",
        hide_env_values = true,
        value_name = "SECRET",
        requires = "event_sink"
    )]
    event_sink_secret: Option<String>,
    /// The address for /healthz, /readyz, /metrics and /stats.
    #[arg(long, env = "HOSTPOOL_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    options: HostOptions,
}

impl WorkerArgs {
    /// The host that these flags describe, for the workflows of `registry` and of the named files.
    #[cfg(feature = "cli")]
    pub fn host(&self, database: &DatabaseConfig, registry: Registry) -> Result<Host> {
        self.host_with(database, registry, |host| host)
    }

    fn host_with(
        &self,
        database: &DatabaseConfig,
        registry: Registry,
        equip: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Result<Host> {
        let registry = self
            .workflows
            .iter()
            .try_fold(registry, |registry, path| load(registry, path))?;
        let secrets = [
            &database.url,
            &database.direct_url,
            &self.event_sink,
            &self.event_sink_secret,
        ];
        process::hide_flags(
            &secrets
                .into_iter()
                .flatten()
                .map(String::as_str)
                .collect::<Vec<_>>(),
        );
        let mut builder = equip(Host::builder(database.clone(), registry))
            .override_options(self.options.clone())
            .placement(self.placement.clone());
        if let Some(serves) = &self.serves {
            builder = builder.serves(serves.clone());
        }
        if self.join {
            builder = builder.join(true);
        }
        if let Some(label) = &self.worker_id {
            builder = builder.worker_id(label);
        }
        if let Some(url) = &self.event_sink {
            builder = builder.event_sink_url(url, self.event_sink_secret.as_deref());
        }
        builder.build()
    }

    /// Runs `host` until SIGTERM or SIGINT, and stops it gracefully.
    async fn serve(&self, host: Host) -> Result<()> {
        let mut signal = ShutdownSignal::new()?;
        process::reap_orphans_if_init();
        if let Some(address) = self.listen {
            let (listener, bound) = crate::net::listen(address).await?;
            tracing::info!(url = %format_args!("http://{bound}"), "serving probes and metrics");
            tokio::spawn(crate::net::serve(
                listener,
                probes::router(host.clone()),
                CancellationToken::new(),
            ));
        }
        let start = async {
            loop {
                match host.start().await {
                    // Restarting the pod would only add Kubernetes' own backoff to the outage.
                    Err(error) if error.is_transient() && self.placement.pool.is_some() => {
                        tracing::warn!(%error, "waiting for the database")
                    }
                    started => break started,
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let mut start = Box::pin(start);
        let mut failure = None;
        tokio::select! {
            started = &mut start => {
                started?;
                tokio::select! {
                    () = signal.wait() => {}
                    error = host.failure() => failure = Some(error),
                }
            }
            // It may already have registered, and would then count as live until its row went
            // stale.
            () = signal.wait() => drop(tokio::time::timeout(Duration::from_secs(1), &mut start).await),
        }
        drop(start);
        stop_unless_signalled(&host, signal).await?;
        failure.map_or(Ok(()), Err)
    }
}

fn load(registry: Registry, path: &Path) -> Result<Registry> {
    cfg_select! {
        feature = "yaml" => registry.load(path),
        _ => {
            drop(registry);
            Err(Error::invalid_config(format!(
                "loading {} needs a worker built with hostpool's `yaml` feature",
                path.display()
            )))
        }
    }
}

/// Stops `host` gracefully, unless another signal says not to wait for that.
pub(crate) async fn stop_unless_signalled(host: &Host, mut signal: ShutdownSignal) -> Result<()> {
    tokio::select! {
        () = host.stop() => Ok(()),
        () = signal.wait() => Err(Error::unsuccessful("a second signal cut the stop short: unfinished stages wait for their leases")),
    }
}

/// All of `hostpool worker`.
#[cfg(feature = "cli")]
pub(crate) async fn run(
    database: &DatabaseConfig,
    args: WorkerArgs,
    registry: Registry,
) -> Result<()> {
    args.serve(args.host(database, registry)?).await
}
