//! `hostpool serve`.

use std::net::SocketAddr;

use super::Invocation;
use crate::Result;
use crate::program::ShutdownSignal;
use crate::server::{Access, DEFAULT_ADDRESS, Server};
use crate::telemetry::{self, LogArgs};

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
        let mut shutdown = ShutdownSignal::new()?;
        // The database is not asked here: the server stays up through its outages, and answers 503.
        let client = invocation.client()?.clone();
        let server = Server::bind(self.listen, self.access).await?;
        tracing::info!(url = %server.url(), "serving the API and the console");
        server.run(client, None, shutdown.wait()).await
    }
}
