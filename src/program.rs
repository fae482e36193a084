//! What each of the programs needs: a runtime, an exit status, the signals that stop it, a port, and its machine's name.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::escape::printable_lines;
use crate::{Error, Result};

/// Runs `program` to its end, prints its error if it has one, and gives the exit status.
pub(crate) fn run(mut runtime: Builder, program: impl Future<Output = Result<()>>) -> ExitCode {
    let result = runtime
        .enable_all()
        .build()
        .map_err(Error::io("cannot start"))
        .and_then(|runtime| {
            let result = runtime.block_on(program);
            // A stage that blocks its thread has been handed back, and must not keep the process.
            runtime.shutdown_background();
            result
        });
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {}", printable_lines(&error.to_string()));
    ExitCode::from(if matches!(error, Error::InvalidConfig(_)) {
        2
    } else {
        1
    })
}

/// Listens on `address`, and says on which port. `[::]` is every address, on a machine without IPv6 too.
pub(crate) async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port())));
    let bound = TcpListener::bind(&[address, ipv4.unwrap_or(address)][..]).await;
    bound
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)))
        .map_err(Error::io(format!("cannot listen on {address}")))
}

pub(crate) fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(
        |_| "unnamed".into(),
        |name| name.to_string_lossy().into_owned(),
    )
}

/// SIGTERM and SIGINT. From when this is made, neither kills the process.
pub(crate) struct ShutdownSignal([Signal; 2]);

impl ShutdownSignal {
    pub fn new() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(Error::io("cannot listen for signals"));
        Ok(Self([
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        ]))
    }

    /// Waits for the next one.
    pub async fn wait(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
