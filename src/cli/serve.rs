//! `hostpool serve`.

use std::net::SocketAddr;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Invocation;
use crate::program::ShutdownSignal;
use crate::server::{Access, DEFAULT_ADDRESS, Server};
use crate::telemetry::{self, LogArgs};
use crate::{Error, Result};

/// glibc keeps for each thread much of what it has freed, so with a thread for each core, the
/// server's memory would grow with the machine.
pub(super) const THREADS: usize = 2;

#[derive(clap::Args)]
pub(super) struct Serve {
    /// The address to listen on. Any but a loopback address needs a token.
    #[arg(long, env = "HOSTPOOL_LISTEN", default_value_t = DEFAULT_ADDRESS, value_name = "ADDR")]
    listen: SocketAddr,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    log: LogArgs,
}

impl Serve {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let _telemetry = telemetry::init(&self.log)?;
        allow_more_open_files()?;
        let mut shutdown = ShutdownSignal::new()?;
        // The database is not asked here: the server stays up through its outages, and answers 503.
        let client = invocation.client()?.clone();
        let server = Server::bind(self.listen, self.access).await?;
        tracing::info!(url = %server.url(), "serving the API and the console");
        server.run(client, None, shutdown.wait()).await
    }
}

/// The usual soft limit of 1,024 would leave room for under 500 connections.
fn allow_more_open_files() -> Result<()> {
    const WANTED: u64 = 10_000;
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, WANTED.clamp(soft, hard), hard))
        .map_err(|errno| Error::io("cannot raise the limit on open files")(errno.into()))
}
