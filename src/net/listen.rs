//! Taking a port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpListener;

use crate::{Error, Result};

/// Listens on `address`, and says on which port. `[::]` is every address, on a machine without IPv6 too.
pub(crate) async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port())));
    let bound = TcpListener::bind(&[address, ipv4.unwrap_or(address)][..]).await;
    bound
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)))
        .map_err(Error::io(format!("cannot listen on {address}")))
}
