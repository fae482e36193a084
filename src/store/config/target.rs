//! The servers that a URL names, and how to log in to each.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::DatabaseConfig;
use super::parameters::{Parameters, Problem, parse_port};
use super::security::{Pem, Tls, read_file, requires_channel_binding};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// All that a URL says.
pub(in crate::store) struct Target {
    pub servers: Vec<Server>,
    /// The kinds of server that will do, the best first.
    pub kinds: &'static [ServerKind],
    /// For each server.
    pub connect_timeout: Duration,
    /// A client certificate and its key.
    pub identity: Option<(Pem, Pem)>,
    pub requires_channel_binding: bool,
    /// The parameters that the driver takes as they are.
    login: Vec<(&'static str, String)>,
    password_file: Option<PathBuf>,
}

pub(in crate::store) struct Server {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    /// Where to connect, if not to what `host` resolves to.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub tls: Tls,
}

/// A value of `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::store) enum ServerKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

const KINDS: [(&str, &[ServerKind]); 6] = [
    ("any", &[ServerKind::Any]),
    ("read-write", &[ServerKind::ReadWrite]),
    ("read-only", &[ServerKind::ReadOnly]),
    ("primary", &[ServerKind::Primary]),
    ("standby", &[ServerKind::Standby]),
    ("prefer-standby", &[ServerKind::Standby, ServerKind::Any]),
];

impl Target {
    pub(super) fn new(
        config: &DatabaseConfig,
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Problem> {
        let parameters = Parameters::parse(url, &variable)?;
        if variable("PGSERVICE").is_some_and(|service| !service.is_empty())
            && !parameters.is_in_url("sslmode")
        {
            return Err(
                "has no sslmode, and hostpool does not read that of PGSERVICE: \
                        add one, or unset PGSERVICE"
                    .into(),
            );
        }
        let default_ca = variable("HOME")
            .map(|home| Path::new(&home).join(".postgresql/root.crt"))
            .filter(|file| file.is_file());
        let tls = Tls::new(&parameters, config.ca.as_deref(), default_ca)?;
        let servers = servers(&parameters, &tls, config.short_host_domain.as_deref())?;
        let requires_channel_binding = requires_channel_binding(&parameters)?;
        if requires_channel_binding && servers.iter().any(|server| server.tls == Tls::Off) {
            return Err(parameters.problem("channel_binding", "needs TLS, but a socket has none"));
        }

        let mut login = vec![("application_name", "hostpool".to_owned())];
        for name in ["user", "password", "dbname", "application_name", "options"] {
            if let Some(value) = parameters.get(name) {
                login.push((name, value.into()));
            }
        }
        let kinds = parameters.choice("target_session_attrs", &KINDS)?;
        Ok(Self {
            servers,
            kinds: kinds.unwrap_or(&[ServerKind::Any]),
            connect_timeout: connect_timeout(&parameters)?,
            identity: identity(&parameters)?,
            requires_channel_binding,
            login,
            password_file: config.password_file.clone(),
        })
    }

    /// The driver's options for one connection to `server`, with the files as they are now.
    pub async fn options(&self, server: &Server) -> sqlx::Result<PgConnectOptions> {
        // Only from a URL does the driver take `options` whole, and look this host up in `.pgpass`.
        let mut url = url::Url::parse("postgres://").expect("it is a URL");
        url.query_pairs_mut()
            .append_pair("host", &server.host)
            .append_pair("port", &server.port.to_string())
            .extend_pairs(&self.login);
        let mut options = PgConnectOptions::from_url(&url)?;
        if let Some(address) = server.address {
            options = options.hostaddr(address);
        }
        if let Some(file) = &self.password_file {
            options = options.password(password_in(&read_file(file).await?));
        }
        if let Some((certificate, key)) = &self.identity
            && server.tls != Tls::Off
        {
            options = options
                .ssl_client_cert_from_pem(certificate.read().await?)
                .ssl_client_key_from_pem(key.read().await?);
        }
        let mode = match server.tls {
            Tls::Off => PgSslMode::Disable,
            Tls::Preferred => PgSslMode::Prefer,
            Tls::Unverified => PgSslMode::Require,
            Tls::Public | Tls::Only { .. } => PgSslMode::VerifyFull,
        };
        // PgBouncer refuses `extra_float_digits`, and the binary protocol does not need it.
        Ok(options
            .ssl_mode(mode)
            .extra_float_digits(None)
            .disable_statement_logging())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.starts_with('/') {
            write!(f, "{host}/.s.PGSQL.{port}")
        } else if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

fn servers(
    parameters: &Parameters,
    tls: &Tls,
    short_host_domain: Option<&str>,
) -> Result<Vec<Server>, Problem> {
    let list = |name| match parameters.get(name) {
        Some(list) => list.split(',').collect(),
        None => vec![],
    };
    let hosts = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(parameters.problem("hostaddr", "must have an address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(parameters.problem("port", "must have one port, or one for each host"));
    }

    let mut servers = vec![];
    for index in 0..count {
        let port = ports.get(index).or(ports.first()).unwrap_or(&"");
        let port = parse_port(port).ok_or_else(|| parameters.problem("port", "is not a number"))?;
        let address = addresses.get(index).filter(|address| !address.is_empty());
        let address: Option<IpAddr> = address
            .map(|address| address.parse())
            .transpose()
            .map_err(|_| parameters.problem("hostaddr", "is not an IP address"))?;
        let host = hosts.get(index).filter(|host| !host.is_empty());
        let host = match (host, address) {
            (Some(host), _) if !host.starts_with('/') => qualified(host, short_host_domain),
            (_, Some(address)) => address.to_string(),
            (Some(folder), None) => folder.to_string(),
            (None, None) => default_host(port),
        };
        // PostgreSQL has no TLS on a socket, and libpq ignores `sslmode` there.
        let tls = if host.starts_with('/') {
            Tls::Off
        } else {
            tls.clone()
        };
        servers.push(Server {
            host,
            address,
            port,
            tls,
        });
    }
    Ok(servers)
}

fn qualified(host: &str, domain: Option<&str>) -> String {
    match domain {
        Some(domain) if !host.contains(['.', ':']) && host != "localhost" => {
            format!("{host}.{domain}")
        }
        _ => host.into(),
    }
}

/// The socket of a local server, in one of the folders that builds of libpq use.
fn default_host(port: u16) -> String {
    let has_socket = |folder: &&str| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists();
    let folder = ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket);
    folder.unwrap_or("localhost").into()
}

fn connect_timeout(parameters: &Parameters) -> Result<Duration, Problem> {
    let seconds = parameters.get("connect_timeout").unwrap_or("0");
    match seconds.parse::<i32>() {
        Ok(..=0) => Ok(CONNECT_TIMEOUT),
        Ok(seconds) => Ok(Duration::from_secs(seconds as u64)),
        Err(_) => Err(parameters.problem("connect_timeout", "must be a number of seconds")),
    }
}

fn identity(parameters: &Parameters) -> Result<Option<(Pem, Pem)>, Problem> {
    match (parameters.get("sslcert"), parameters.get("sslkey")) {
        (Some(certificate), Some(key)) => Ok(Some((Pem::new(certificate), Pem::new(key)))),
        (Some(_), None) => Err(parameters.problem("sslcert", "needs sslkey too")),
        (None, Some(_)) => Err(parameters.problem("sslkey", "needs sslcert too")),
        (None, None) => Ok(None),
    }
}

/// A file's text without what an editor adds. Spaces may belong to the password.
fn password_in(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
}
