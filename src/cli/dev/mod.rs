//! `hostpool dev`: everything on one machine, with nothing to set up.

pub(super) mod database;
mod download;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::json;

use self::database::PrivateDatabase;
use super::output::note;
use super::run::wait::show_end;
use super::{Invocation, unserved};
use crate::program::ShutdownSignal;
use crate::server::{Access, DEFAULT_ADDRESS, Server};
use crate::text::escape::printable;
use crate::worker::probes;
use crate::worker::{WorkerArgs, stop_unless_signalled};
use crate::{Client, Error, NewRun, Registry, Result, telemetry};

const SAMPLE: &str = include_str!("../../../examples/workflows/analyse.yaml");
const SAMPLE_TEXT: &str = "A workflow is a list of stages.\n\
                           Each outcome is recorded once,\n\
                           so a run survives any restart.";

#[derive(clap::Args)]
#[command(mut_arg("listen", |arg| arg.help(listen_help())))]
pub(super) struct Dev {
    #[command(flatten)]
    access: Access,
    /// Where to download PostgreSQL from, if none is installed.
    #[arg(long, env = "HOSTPOOL_POSTGRES_MIRROR", value_name = "URL")]
    #[arg(default_value_t = download::default_mirror())]
    postgres_mirror: String,
    #[command(flatten)]
    worker: WorkerArgs,
    #[command(flatten)]
    log: telemetry::LogArgs,
}

fn listen_help() -> String {
    format!("The address of the API, the console and the probes. Default: {DEFAULT_ADDRESS}")
}

impl Dev {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let _telemetry = telemetry::init(&self.log)?;
        let is_sample = self.worker.workflows.is_empty();
        // Read first, so that a mistake in a file is reported before anything is started.
        self.worker
            .workflows
            .iter()
            .try_fold(Registry::new(), Registry::load)?;
        let registry = if is_sample {
            Registry::new().load_text("analyse.yaml", SAMPLE, Path::new("."))?
        } else {
            Registry::new()
        };
        let server = bind(self.worker.listen, self.access).await?;
        let (database, private) = match invocation.given_url() {
            Some(_) => (invocation.database()?, None),
            None => {
                let private = PrivateDatabase::start(&self.postgres_mirror).await?;
                (invocation.database_at(private.url()), Some(private))
            }
        };

        let mut shutdown = ShutdownSignal::new()?;
        let host = self.worker.host(&database, registry)?;
        if private.is_some() {
            // Every earlier worker went with the last server, so the stages of a `dev` that was
            // killed need not wait for their leases.
            host.client().migrate().await?;
            host.client().store.release_all_hosts().await?;
        }
        host.start().await?;
        unserved::describe(host.client(), None)
            .await?
            .iter()
            .for_each(note);
        let (client, url) = (host.client().clone(), server.url());
        let greet = async {
            if is_sample && let Err(error) = run_sample(&client, invocation).await {
                note(format_args!(
                    "The sample did not complete: {}",
                    printable(&error.to_string())
                ));
            }
            let try_this = if is_sample {
                r#"analyse --input '{"text": "to be or not to be"}'"#
            } else {
                "WORKFLOW --input JSON"
            };
            note(format_args!(
                "\nConsole and API: {url}\n\
                 In another terminal, in this folder: hostpool run create {try_this} --wait"
            ));
            note(
                "Press Ctrl-C to stop. Workflow files are read once, \
                 so start it again after editing one.",
            );
            std::future::pending().await
        };
        let probes = probes::router(host.clone());
        let served = tokio::select! {
            served = server.run(client.clone(), Some(probes), shutdown.wait()) => served,
            never = greet => never,
        };
        stop_unless_signalled(&host, shutdown).await.and(served)
    }
}

/// Takes any free port if none was asked for and the usual one is in use.
async fn bind(address: Option<SocketAddr>, access: Access) -> Result<Server> {
    match Server::bind(address.unwrap_or(DEFAULT_ADDRESS), access.clone()).await {
        Err(Error::Io { cause, .. })
            if address.is_none() && cause.kind() == ErrorKind::AddrInUse =>
        {
            Server::bind(SocketAddr::new(DEFAULT_ADDRESS.ip(), 0), access).await
        }
        bound => bound,
    }
}

async fn run_sample(client: &Client, invocation: &Invocation) -> Result<()> {
    note("Running the sample workflow once:\n");
    let created = client
        .create(NewRun::new("analyse", json!({"text": SAMPLE_TEXT})))
        .await?;
    show_end(client, invocation.output, created.run_id).await
}
