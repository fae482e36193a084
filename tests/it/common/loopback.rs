//! Servers and ports on loopback.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use axum::Router;

use super::patience::until;
use super::programs::{Daemon, command};

/// Serves `router` for the rest of the test, and returns its URL.
pub async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A port that refuses connections until the caller has something listen on it.
///
/// It is below the range that the kernel deals from, and no other test is given it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Relaxed));
    ports
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Starts a server that `make test` installs, and waits until it listens on `port`.
pub async fn listening(program: &str, arguments: &[&str], port: u16) -> Daemon {
    let server = Daemon::spawn(command(program, arguments).env(
        "PATH",
        format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
    ));
    until(program, async || {
        tokio::net::TcpStream::connect(("127.0.0.1", port))
            .await
            .is_ok()
    })
    .await;
    server
}
