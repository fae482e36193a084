//! TLS that trusts only the given CAs.
//!
//! sqlx adds the public CAs to any that it is given, and takes neither a verifier nor a socket. So
//! the handshake is made here, and sqlx reaches the encrypted stream through a Unix socket.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::store::config::{Pem, Roots, Server};

/// The message that asks PostgreSQL for TLS: its length, and the code 1234 5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const BUFFER_BYTES: usize = 32 << 10;

pub(super) async fn tls_config(
    roots: &Roots,
    checks_name: bool,
    identity: Option<&(Pem, Pem)>,
) -> sqlx::Result<ClientConfig> {
    let roots = root_store(roots).await?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(tls_error)?;
    let builder = if checks_name {
        builder.with_root_certificates(roots)
    } else {
        let verifier = Arc::new(AnyName { roots, algorithms });
        builder
            .dangerous()
            .with_custom_certificate_verifier(verifier)
    };
    let Some((chain, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(&key.read().await?)
        .map_err(|_| tls_error("sslkey holds no unencrypted key in PEM"))?;
    builder
        .with_client_auth_cert(certificates(chain).await?, key)
        .map_err(tls_error)
}

/// Has `connect` make its connection through a tunnel to `server`, which lasts as long as that.
pub(super) async fn through<C, F>(
    server: &Server,
    tls: ClientConfig,
    options: PgConnectOptions,
    connect: impl FnOnce(PgConnectOptions) -> F,
) -> sqlx::Result<C>
where
    F: Future<Output = sqlx::Result<C>>,
{
    let far = handshake(server, tls).await?;
    // An abstract socket needs no folder to write in, which a pod may lack.
    #[cfg(target_os = "linux")]
    let folder = PathBuf::from(format!("\0hostpool-{:x}", rand::random::<u128>()));
    #[cfg(not(target_os = "linux"))]
    let temporary = tempfile::tempdir()?;
    #[cfg(not(target_os = "linux"))]
    let folder = PathBuf::from(temporary.path());
    let entrance = UnixListener::bind(folder.join(format!(".s.PGSQL.{}", server.port)))?;
    let admit = async {
        loop {
            let (near, _) = entrance.accept().await?;
            // Another process would get to log in with this one's client certificate.
            if near.peer_cred()?.pid() == Some(std::process::id() as i32) {
                tokio::spawn(relay(near, far));
                return Ok(());
            }
        }
    };
    let options = options.socket(&folder).ssl_mode(PgSslMode::Disable);
    let (connection, ()) = tokio::try_join!(connect(options), admit)?;
    Ok(connection)
}

async fn handshake(server: &Server, tls: ClientConfig) -> sqlx::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(server.host.clone()).map_err(tls_error)?;
    let mut stream = match server.address {
        Some(address) => TcpStream::connect((address, server.port)).await?,
        None => TcpStream::connect((server.host.as_str(), server.port)).await?,
    };
    stream.set_nodelay(true)?;
    stream.write_all(&SSL_REQUEST).await?;
    if stream.read_u8().await? != b'S' {
        return Err(tls_error("server does not support TLS"));
    }
    Ok(TlsConnector::from(Arc::new(tls))
        .connect(name, stream)
        .await?)
}

/// Ends with either direction, so that a server that has gone silent is not waited for.
async fn relay(mut near: UnixStream, far: TlsStream<TcpStream>) -> io::Result<()> {
    let (from_near, mut to_near) = near.split();
    let (from_far, mut to_far) = tokio::io::split(far);
    let mut from_near = BufReader::with_capacity(BUFFER_BYTES, from_near);
    let mut from_far = BufReader::with_capacity(BUFFER_BYTES, from_far);
    tokio::select! {
        _ = copy_buf(&mut from_near, &mut to_far) => {}
        _ = copy_buf(&mut from_far, &mut to_near) => return Ok(()),
    }
    to_far.shutdown().await
}

async fn root_store(roots: &Roots) -> sqlx::Result<RootCertStore> {
    let (certificates, if_none) = match roots {
        Roots::Given(pem) => (
            certificates(pem).await?,
            "the CA is not a certificate in PEM",
        ),
        Roots::System => {
            let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs);
            (
                found.await.map_err(tls_error)?.certs,
                "this system has no CAs: install ca-certificates, or set SSL_CERT_FILE",
            )
        }
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    if store.is_empty() {
        return Err(tls_error(if_none));
    }
    Ok(store)
}

async fn certificates(pem: &Pem) -> sqlx::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(&pem.read().await?)
        .collect::<Result<_, _>>()
        .map_err(|_| tls_error("a certificate is not valid PEM"))
}

fn tls_error(error: impl Into<sqlx::error::BoxDynError>) -> sqlx::Error {
    sqlx::Error::Tls(error.into())
}

/// `verify-ca`: checks who issued the certificate, and not whom it is for.
#[derive(Debug)]
struct AnyName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(certificate)?,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
