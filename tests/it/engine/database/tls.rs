//! Certificates, beside psql.

use hostpool::{DatabaseConfig, Host, NewRun};

use super::server::{GetsIn::*, Server};
use crate::common::programs::Finish;
use crate::engine::support::*;

/// The last three are as PostgreSQL's manual makes them.
const ISSUE: &str = r#"
key="-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
new() { name=$1; shift; openssl req -x509 -days 1 $key -keyout $name.key -out $name.crt "$@"; }
leaf="-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
new ca -subj /CN=ca
new other -subj /CN=other
new good -subj /CN=localhost $leaf -addext subjectAltName=DNS:localhost
new client -subj /CN=postgres $leaf
new own -subj /CN=localhost
openssl req -new $key -subj /CN=localhost -keyout old.key -out old.csr
# Later releases of OpenSSL make version 1 only when they are asked to.
openssl req -x509 -x509v1 -in old.csr -days 1 -CA ca.crt -CAkey ca.key -out old.crt ||
  openssl x509 -req -in old.csr -days 1 -CA ca.crt -CAkey ca.key -out old.crt
for name in good own old; do
  cat $name.crt $name.key > data/$name.pem
  chmod 600 data/$name.pem
  chown --reference data data/$name.pem
done
cp ca.crt data/ && chmod 644 data/ca.crt
printf 'local all all trust\nhostssl all all all scram-sha-256\n' > data/pg_hba.conf
"#;

async fn server_with_tls() -> Server {
    let server = Server::start().await;
    server.command("sh", &["-ec", ISSUE]).ok().await;
    present(&server, "good.pem").await;
    server.set("ssl_ca_file", "ca.crt").await;
    server.set("ssl", "on").await;
    server
}

async fn present(server: &Server, file: &str) {
    server.set("ssl_key_file", file).await;
    server.set("ssl_cert_file", file).await;
}

fn url(server: &Server, host: &str, query: &str) -> String {
    format!("{}?{query}", server.url().replace("127.0.0.1", host))
}

#[tokio::test]
async fn a_certificate_is_verified_as_psql_does_or_the_error_says_what_to_change() {
    let server = server_with_tls().await;
    let system = [("SSL_CERT_FILE", "ca.crt")];
    let (name, address) = ("localhost", "127.0.0.1");
    for (host, query, who, complaint) in [
        (name, "sslmode=disable", Neither, "no encryption"),
        (name, "sslmode=allow", Both, ""),
        (name, "ssl=true", Both, ""),
        (name, "sslmode=verify-full&sslrootcert=ca.crt", Both, ""),
        (
            name,
            "sslmode=verify-full&sslrootcert=ca.crt&hostaddr=127.0.0.1",
            Both,
            "",
        ),
        (address, "sslmode=verify-ca&sslrootcert=ca.crt", Both, ""),
        (
            address,
            "sslmode=verify-full&sslrootcert=ca.crt",
            Neither,
            "subjectAltName",
        ),
        // The system trusts the server's CA, and that does not count.
        (
            name,
            "sslmode=verify-ca&sslrootcert=other.crt",
            Neither,
            "not from a trusted CA",
        ),
        (
            name,
            "sslmode=verify-full&sslrootcert=other.crt",
            Neither,
            "not from a trusted CA",
        ),
        (
            name,
            "sslmode=verify-ca&sslrootcert=ca.key",
            Neither,
            "not a certificate",
        ),
        (
            name,
            "sslmode=verify-ca&sslrootcert=lost.crt",
            Neither,
            "cannot read lost.crt",
        ),
        (
            name,
            "sslmode=require&channel_binding=require&sslrootcert=ca.crt",
            Both,
            "",
        ),
        (
            name,
            "sslmode=require&channel_binding=require",
            OnlyPsql,
            "as verify-full",
        ),
        (
            name,
            "sslcert=old.crt&sslkey=old.key",
            OnlyPsql,
            "client certificate is X.509 version 1",
        ),
    ] {
        let printed = server
            .expect(&url(&server, host, query), &system, who)
            .await;
        assert!(printed.contains(complaint), "{query}: {printed}");
    }

    // psql knows `system` only from release 16.
    for (host, authority, code) in [
        (name, "ca.crt", 0),
        (name, "other.crt", 1),
        (address, "ca.crt", 1),
    ] {
        let mut list = server.command(env!("CARGO_BIN_EXE_hostpool"), &["run", "list"]);
        list.env("DATABASE_URL", url(&server, host, "sslrootcert=system"));
        let ended = list.env("SSL_CERT_FILE", authority).given(b"").await;
        assert_eq!(ended.code.min(1), code, "{ended:?}");
        assert_eq!(ended.stderr.contains("certificate"), code == 1, "{ended:?}");
    }
    let required = url(&server, address, "sslmode=require");
    server
        .expect(&required, &[("PGSSLROOTCERT", "ca.crt")], Both)
        .await;
    server
        .expect(&required, &[("PGSSLROOTCERT", "other.crt")], Neither)
        .await;
    std::fs::create_dir(server.path(".postgresql")).unwrap();
    std::fs::copy(server.path("ca.crt"), server.path(".postgresql/root.crt")).unwrap();
    server
        .expect(&url(&server, name, "sslmode=verify-full"), &[], Both)
        .await;
    std::fs::remove_dir_all(server.path(".postgresql")).unwrap();

    for (file, query, advice) in [
        ("old.pem", "sslmode=prefer", "X.509 version 1"),
        (
            "old.pem",
            "sslmode=verify-full&sslrootcert=ca.crt",
            "X.509 version 1",
        ),
        (
            "own.pem",
            "sslmode=verify-full&sslrootcert=own.crt",
            "CA:FALSE",
        ),
    ] {
        present(&server, file).await;
        let printed = server
            .expect(&url(&server, name, query), &[], OnlyPsql)
            .await;
        assert!(printed.contains(advice), "{printed}");
    }
}

#[tokio::test]
async fn a_host_works_and_listens_with_a_private_ca_and_a_client_certificate() {
    let server = server_with_tls().await;
    let rules = "local all all trust\nhostssl all all all cert\n";
    std::fs::write(server.path("data/pg_hba.conf"), rules).unwrap();
    server.set("work_mem", "5000").await;
    let mut database = DatabaseConfig::new(format!(
        "postgres://postgres@localhost:{}/postgres?sslcert={}&sslkey={}",
        server.port(),
        server.path("client.crt").display(),
        server.path("client.key").display()
    ));
    database.ca = Some(std::fs::read_to_string(server.path("ca.crt")).unwrap());
    let workflow = chain([pass("a"), pass("b")]);
    let host = start(Host::builder(database, registry(&[&workflow])).options(no_polling())).await;

    let large = "x".repeat(3 << 20);
    let run = host.run_and_wait(NewRun::new("w", &large), Default::default());
    let output = within("the run", run).await.unwrap().output.unwrap();
    assert!(output.decode::<String>().unwrap() == large);

    host.stop().await;
    drop(host);
    let left = "pg_stat_activity WHERE application_name = 'hostpool'";
    until("its connections end with it", async || {
        server.count(left).await == 0
    })
    .await;
}
