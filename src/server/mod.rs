//! The server of the API and the console. Worker pods never run it.
//!
//! A request passes the `guard`, is received whole by `buffer`, and then goes to the `api` or the
//! `console`. There it waits for its `turn` to use memory.

mod api;
mod buffer;
mod console;
mod guard;
mod problem;
mod request;
mod search;
mod state;
mod token;
mod turn;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::buffer::Buffers;
use self::state::ServerState;
use self::token::Token;
use self::turn::Turns;
use crate::{Client, Error, Result};

pub(crate) const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);

/// How long requests under way may take once the server is stopping.
const DRAIN: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(Clone, clap::Args)]
pub(crate) struct Access {
    /// The bearer token that the API and the console ask for. Prefer the variable: other users can
    /// see a flag.
    #[arg(
        long,
        env = "HOSTPOOL_API_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    api_token: Option<String>,
}

pub(crate) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: Option<Token>,
}

impl Server {
    pub async fn bind(address: SocketAddr, access: Access) -> Result<Self> {
        let token = access.api_token.as_deref().map(Token::new).transpose()?;
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::invalid_config(format!(
                "{address} is not a loopback address, so it needs a token: \
                 set HOSTPOOL_API_TOKEN, or listen on 127.0.0.1"
            )));
        }
        let (listener, address) = crate::net::listen(address).await?;
        Ok(Self {
            listener,
            address,
            token,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves until `stop`. `probes` are a worker's, when one runs in the same process.
    pub async fn run(
        self,
        client: Client,
        probes: Option<Router>,
        stop: impl Future,
    ) -> Result<()> {
        let stopping = CancellationToken::new();
        let server = ServerState {
            client,
            token: self.token,
            stopping: stopping.clone(),
            turns: Turns::new(),
        };
        let router = Router::new()
            .merge(api::router())
            .merge(console::router())
            .fallback(console::not_found)
            .with_state(server.clone())
            .merge(probes.unwrap_or_else(|| Router::new().route(request::HEALTH_PATH, get("ok\n"))))
            .layer(middleware::from_fn_with_state(
                Buffers::new(server.turns.clone()),
                buffer::buffer,
            ))
            .layer(middleware::from_fn_with_state(server, guard::guard));
        let serving = crate::net::serve(self.listener, router, stopping.clone());
        let drained = async {
            stop.await;
            stopping.cancel();
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            () = serving => {}
            () = drained => {}
        }
        Ok(())
    }
}
