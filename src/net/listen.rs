//! Taking a port, and serving HTTP on it in such a way that no caller can hold the others up.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

const MOST_CONNECTIONS: u64 = 4096;
/// Open files that are left for the database and all else.
const OTHER_FILES: u64 = 64;
/// Bytes that a connection reads ahead, and so the most in a request's head.
const BUFFER_BYTES: usize = 32 * 1024;
/// How long a connection may take to send the head of its first or its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, while there is no room for another connection.
const CROWDED_HEAD_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a caller may take none of its answer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Listens on `address`, and says on which port. `[::]` is every address, on a machine without IPv6
/// too.
pub(crate) async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port())));
    let bound = TcpListener::bind(&[address, ipv4.unwrap_or(address)][..]).await;
    bound
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)))
        .map_err(Error::io(format!("cannot listen on {address}")))
}

/// Serves `router` until `stop`, and then until the requests under way are answered.
pub(crate) async fn serve(mut listener: TcpListener, router: Router, stop: CancellationToken) {
    let capacity = connection_capacity();
    let mut connections = JoinSet::new();
    let mut close_idle = stop.child_token();
    // Unlike the listener's own `accept`, axum's waits out errors.
    while let Some((stream, _)) = stop
        .run_until_cancelled(Listener::accept(&mut listener))
        .await
    {
        while connections.try_join_next().is_some() {}
        if connections.len() >= capacity {
            close_idle.cancel();
            close_idle = stop.child_token();
            connections.join_next().await;
        }
        connections.spawn(serve_connection(stream, router.clone(), close_idle.clone()));
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// A connection takes a file, and its request may take another.
fn connection_capacity() -> usize {
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE).expect("every process has this limit");
    (files.saturating_sub(OTHER_FILES) / 2).clamp(1, MOST_CONNECTIONS) as usize
}

/// After `close_idle`, it ends as soon as it has no request under way.
async fn serve_connection(stream: TcpStream, router: Router, close_idle: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(WRITE_TIMEOUT));
    let router = TowerToHyperService::new(router);
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_asked.store(true, Ordering::Relaxed);
        router.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(Box::pin(stream)), service)
    );
    // An error here is the caller's: it left, was too slow, or does not speak HTTP.
    if close_idle
        .run_until_cancelled(&mut connection)
        .await
        .is_some()
    {
        return;
    }
    if !has_asked.load(Ordering::Relaxed) {
        // Its first request may be on the way.
        let ended = tokio::time::timeout(CROWDED_HEAD_TIMEOUT, &mut connection).await;
        if ended.is_ok() || !has_asked.load(Ordering::Relaxed) {
            return;
        }
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
