//! `hostpool pool` behind a proxy.

use std::sync::Arc;

use axum::{Json, Router};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::local::*;

const ISSUE: &str = "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                     -subj /CN=api -addext basicConstraints=CA:FALSE -keyout api.key -out api.crt \
                     -addext subjectAltName=DNS:api.localhost,IP:127.0.0.1";

/// An API server that has the pool `billing`. Returns its port.
async fn api_server(folder: &TempDir) -> u16 {
    let words: Vec<_> = ISSUE.split_whitespace().collect();
    command("openssl", &words).current_dir(folder).ok().await;
    let certificate = CertificateDer::from_pem_file(folder.path().join("api.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.path().join("api.key")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(
        tls.with_single_cert(vec![certificate], key).unwrap(),
    ));
    let pool = json!({
        "apiVersion": "hostpool.dev/v1alpha1",
        "kind": "WorkflowHostPool",
        "metadata": {"name": "billing", "namespace": "default"},
        "spec": {"image": "billing", "database": {"secretKeyRef": {"name": "db", "key": "url"}}},
    });
    let plain = serve(Router::new().fallback(async move || Json(pool))).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let mut near = tls.accept(near).await.unwrap();
            let mut far = TcpStream::connect(&plain["http://".len()..]).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    port
}

/// A proxy that leads only to `port`. Returns its address, and the request lines that it has had.
async fn proxy(port: u16) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let lines = Arc::new(Mutex::new(vec![]));
    let seen = lines.clone();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let mut near = BufReader::new(near);
            let mut head = String::new();
            while near.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            seen.lock().push(head);
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    (address, lines)
}

#[tokio::test]
async fn pool_status_goes_through_https_proxy_as_kubectl_does() {
    let folder = TempDir::new().unwrap();
    let port = api_server(&folder).await;
    let (address, requests) = proxy(port).await;
    let status = |host: &str, proxy: String| {
        let cluster = json!({
            "server": format!("https://{host}:{port}"),
            "certificate-authority": "api.crt",
        });
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "t"}}],
        });
        let file = folder.path().join("kubeconfig");
        std::fs::write(&file, config.to_string()).unwrap();
        let mut status = command(BINARY, &["pool", "status", "billing", "--kubeconfig"]);
        status.arg(file).env("HTTPS_PROXY", proxy);
        status
    };

    for (proxy, credentials) in [
        (format!("http://{address}"), ""),
        (format!("http://me:secret@{address}"), "Basic bWU6c2VjcmV0"),
        (address.clone(), ""),
    ] {
        assert!(
            status("api.localhost", proxy)
                .ok()
                .await
                .contains("billing")
        );
        let request = requests.lock().drain(..).next().unwrap();
        assert!(
            request.starts_with(&format!("CONNECT api.localhost:{port} ")),
            "{request}"
        );
        assert!(request.contains(credentials), "{request}");
    }

    // A cluster on this machine, as kind makes one, is out of a proxy's reach.
    status("127.0.0.1", format!("http://{address}")).ok().await;
    assert!(requests.lock().is_empty());
    let ended = status("api.localhost", format!("ftp://me:secret@{address}"))
        .given(b"")
        .await;
    assert!(
        ended.code != 0 && !ended.stderr.contains("secret"),
        "{ended:?}"
    );
}
