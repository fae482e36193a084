//! URLs and passwords, beside psql.

use hostpool::{Client, DatabaseConfig};

use super::server::{GetsIn::*, Server};
use crate::engine::support::*;

#[tokio::test]
async fn a_url_means_what_it_means_to_psql() {
    let server = Server::start().await;
    let (port, closed) = (server.port(), free_port());
    let sockets = server.path("sockets").display().to_string();
    let encoded = sockets.replace('/', "%2F");
    server
        .sql("CREATE ROLE u LOGIN SUPERUSER PASSWORD 'a+b'")
        .await;
    std::fs::write(
        server.path(".pgpass"),
        format!("localhost:{port}:*:u:a+b\n"),
    )
    .unwrap();
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(server.path(".pgpass"), private).unwrap();

    for (rest, who) in [
        (format!("u:a+b@/postgres?host={sockets}&port={port}"), Both),
        (
            format!("u:a+b@{encoded}:{port}/postgres?sslmode=require"),
            Both,
        ),
        (format!("u@127.0.0.1:{port}/postgres?password=a+b"), Both),
        (
            format!("u@127.0.0.1:{port}/postgres?password=a%20b"),
            Neither,
        ),
        (
            format!("u@127.0.0.1:{closed},localhost:{port}/postgres"),
            Both,
        ),
        (
            format!("u:a+b@/postgres?host=127.0.0.1,127.0.0.1&port={closed},{port}"),
            Both,
        ),
        (
            format!("u:a+b@127.0.0.1:{port}/postgres?options=-c%20work_mem%3D5MB"),
            Both,
        ),
    ] {
        server.expect(&format!("postgres://{rest}"), &[], who).await;
    }

    // This server has no TLS.
    for (query, variables, who) in [
        ("sslmode=prefer&channel_binding=prefer", &[][..], Both),
        ("target_session_attrs=prefer-standby", &[], Both),
        ("target_session_attrs=standby", &[], Neither),
        ("channel_binding=require", &[], Neither),
        ("ssl=true", &[], Neither),
        ("requiressl=1", &[], Neither),
        ("gssencmode=require", &[], Neither),
        ("require_auth=scram-sha-256", &[], Neither),
        ("", &[("PGCHANNELBINDING", "require")], Neither),
        ("", &[("PGREQUIRESSL", "1")], Neither),
        ("", &[("PGSSLMODE", "verify_full")], Neither),
    ] {
        server
            .expect(&format!("{}?{query}", server.url()), variables, who)
            .await;
    }
}

#[tokio::test]
async fn a_password_that_needs_encoding_is_never_printed() {
    let port = free_port();
    for password in [
        "hunter/secret",
        "1/secret",
        "hunter?secret",
        "a@hunter/secret",
        "a@hunter?b=c",
    ] {
        let url = format!("postgres://u:{password}@127.0.0.1:{port}/db");
        // It is refused as it is read, so nothing is looked up or connected to.
        let error = Client::connect_lazy(url).unwrap_err();
        let printed = format!("{error} {error:?}");
        assert!(printed.contains("percent-encode"), "{printed}");
        assert!(
            !printed.contains("hunter") && !printed.contains("secret"),
            "{printed}"
        );
    }
}

#[tokio::test]
async fn a_password_file_is_read_for_each_new_connection() {
    let world = World::new().await;
    let role = format!("rotated_{:x}", rand::random::<u64>());
    world
        .sql(&format!(
            "CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'first'"
        ))
        .await;
    let mut url: url::Url = world.0.url().parse().unwrap();
    url.set_username(&role).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    let mut database = DatabaseConfig::new(url);
    database.password_file = Some(file.clone());

    let error = Client::connect(database.clone())
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(&format!("cannot read {}", file.display())),
        "{error}"
    );
    std::fs::write(&file, "first\n").unwrap();
    let workflow = chain([pass("a")]);
    let _host = start(hostpool::Host::builder(database, registry(&[&workflow]))).await;

    std::fs::write(&file, "\u{feff} second\r\n").unwrap();
    let its_own = format!("pg_stat_activity WHERE usename = '{role}'");
    world
        .sql(&format!("ALTER ROLE {role} PASSWORD ' second'"))
        .await;
    world
        .sql(&format!(
            "SELECT pg_terminate_backend(pid, 60000) FROM {its_own}"
        ))
        .await;
    assert_eq!(world.output(world.create(7).await).await, 7);
    let listeners = format!("{its_own} AND query LIKE 'LISTEN%'");
    until("it listens again", async || {
        world.count(&listeners).await == 1
    })
    .await;
}
