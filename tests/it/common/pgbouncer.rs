//! PgBouncer.

use super::loopback::{free_port, listening};
use super::programs::Daemon;

/// Starts PgBouncer in transaction mode before the server at `url`, and returns its port.
pub async fn pgbouncer(url: &str, pool_size: usize) -> (u16, Daemon) {
    let url: url::Url = url.parse().unwrap();
    let port = free_port();
    let is_root = nix::unistd::Uid::effective().is_root();
    let settings = [
        "[databases]",
        &format!(
            "* = host=127.0.0.1 port={} user=postgres password={}",
            url.port().unwrap(),
            url.password().unwrap()
        ),
        "[pgbouncer]",
        "listen_addr = 127.0.0.1",
        &format!("listen_port = {port}"),
        "unix_socket_dir =",
        "auth_type = any",
        "pool_mode = transaction",
        &format!("default_pool_size = {pool_size}"),
        if is_root { "user = nobody" } else { "" },
    ]
    .join("\n");
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, settings).unwrap();
    let bouncer = listening("pgbouncer", &[config.path().to_str().unwrap()], port).await;
    (port, bouncer)
}
