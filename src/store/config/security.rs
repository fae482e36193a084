//! What a URL asks for in the way of security. Each request is honoured or refused.

use std::io;
use std::path::{Path, PathBuf};

use super::parameters::{Parameters, Problem};
use crate::text::trim_setting;

/// How a connection is protected.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum Tls {
    Off,
    /// Encrypted if the server can.
    Preferred,
    /// Encrypted, to whichever server answers.
    Unverified,
    /// The certificate must be for the host, and from one of the public CAs that the driver has.
    Public,
    /// The certificate must be from one of `roots`, and from no other CA.
    Only {
        roots: Roots,
        checks_name: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum Roots {
    System,
    Given(Pem),
}

/// Certificates or a key.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum Pem {
    Text(String),
    /// It is read for each connection, so it can be renewed.
    File(PathBuf),
}

impl Pem {
    pub(super) fn new(value: &str) -> Self {
        if value.contains("-----BEGIN") {
            Self::Text(value.into())
        } else {
            Self::File(value.into())
        }
    }

    pub async fn read(&self) -> io::Result<Vec<u8>> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::File(path) => read_file(path).await?,
        };
        Ok(trim_setting(&text).into())
    }
}

pub(super) async fn read_file(path: &Path) -> io::Result<String> {
    tokio::fs::read_to_string(path)
        .await
        .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}

/// libpq's `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];
const SWITCH: [(&str, Mode); 4] = [
    ("true", Mode::Require),
    ("1", Mode::Require),
    ("false", Mode::Disable),
    ("0", Mode::Disable),
];

/// What the driver cannot do: a parameter, those of its values that ask for nothing more than it
/// does anyway, and the way out.
const UNSUPPORTED: [(&str, &[&str], &str); 9] = [
    ("gssencmode", &["disable", "prefer"], "use sslmode instead"),
    (
        "require_auth",
        &[],
        "use sslmode=verify-full, so that only the real server gets the password",
    ),
    (
        "requirepeer",
        &[],
        "keep the socket in a folder that only the server can write",
    ),
    (
        "sslcrl",
        &[],
        "remove it, and trust a CA with short-lived certificates",
    ),
    (
        "sslcrldir",
        &[],
        "remove it, and trust a CA with short-lived certificates",
    ),
    (
        "sslpassword",
        &[],
        "give sslkey a key that is not encrypted",
    ),
    (
        "sslcertmode",
        &["allow"],
        "require the certificate in pg_hba.conf",
    ),
    (
        "ssl_min_protocol_version",
        &["TLSv1", "TLSv1.1", "TLSv1.2"],
        "set ssl_min_protocol_version on the server",
    ),
    ("service", &[], "put the service's settings in the URL"),
];

impl Tls {
    /// `ca` is the text of `--database-ca`, and `default_ca` is psql's `root.crt` if it exists.
    pub(super) fn new(
        parameters: &Parameters,
        ca: Option<&str>,
        default_ca: Option<PathBuf>,
    ) -> Result<Self, Problem> {
        refuse_unsupported(parameters)?;
        let roots = match (ca, parameters.get("sslrootcert")) {
            (Some(text), _) => Some(Roots::Given(Pem::Text(text.into()))),
            (None, Some("system")) => Some(Roots::System),
            (None, Some(file)) => Some(Roots::Given(Pem::new(file))),
            (None, None) => None,
        };
        let mut mode = mode(parameters, roots == Some(Roots::System))?;
        let names_a_ca = ca.is_some() || parameters.is_in_url("sslrootcert");
        if roots.is_some() && names_a_ca && matches!(mode, Mode::Prefer | Mode::Require) {
            mode = Mode::VerifyFull;
        }
        if roots.is_some() && mode == Mode::Require {
            mode = Mode::VerifyCa;
        }
        let default_roots = default_ca.map(|file| Roots::Given(Pem::File(file)));
        Ok(match mode {
            Mode::Disable => Self::Off,
            // The driver's `allow` never encrypts, so it fails where the server insists.
            Mode::Allow | Mode::Prefer => Self::Preferred,
            Mode::Require => Self::Unverified,
            Mode::VerifyCa | Mode::VerifyFull => match roots.or(default_roots) {
                Some(roots) => Self::Only {
                    roots,
                    checks_name: mode == Mode::VerifyFull,
                },
                // Anyone can get a certificate from a public CA, so only the name means anything.
                None => Self::Public,
            },
        })
    }
}

pub(super) fn requires_channel_binding(parameters: &Parameters) -> Result<bool, Problem> {
    let choices = [("disable", false), ("prefer", false), ("require", true)];
    Ok(parameters.choice("channel_binding", &choices)? == Some(true))
}

fn refuse_unsupported(parameters: &Parameters) -> Result<(), Problem> {
    for (name, harmless, way_out) in UNSUPPORTED {
        if let Some(value) = parameters.get(name)
            && !harmless.contains(&value)
        {
            let what = format!("asks for what hostpool cannot do: {way_out}");
            return Err(parameters.problem(name, &what));
        }
    }
    Ok(())
}

/// The `sslmode`, raised to what the other parameters need.
fn mode(parameters: &Parameters, has_system_roots: bool) -> Result<Mode, Problem> {
    let mut needs = vec![];
    let switches = [&SWITCH[..], &MODES[..]].concat();
    needs.push(("ssl", parameters.choice("ssl", &switches)?));
    // As in libpq, this old variable gives way to any `sslmode`.
    if parameters.is_in_url("requiressl") || parameters.get("sslmode").is_none() {
        needs.push(("requiressl", parameters.choice("requiressl", &SWITCH)?));
    }
    let negotiations = [("postgres", Mode::Disable), ("direct", Mode::Require)];
    needs.push((
        "sslnegotiation",
        parameters.choice("sslnegotiation", &negotiations)?,
    ));
    // Prisma's.
    let acceptances = [
        ("accept_invalid_certs", Mode::Disable),
        ("strict", Mode::VerifyFull),
    ];
    needs.push(("sslaccept", parameters.choice("sslaccept", &acceptances)?));
    // The driver has no channel binding. What it guards against, a server in the middle, is also
    // shut out by verifying the certificate in full.
    if requires_channel_binding(parameters)? {
        needs.push(("channel_binding", Some(Mode::VerifyFull)));
    }
    if has_system_roots {
        needs.push(("sslrootcert", Some(Mode::VerifyFull)));
    }

    let mut mode = parameters
        .choice("sslmode", &MODES)?
        .unwrap_or(Mode::Prefer);
    for (name, need) in needs {
        let Some(need) = need.filter(|need| *need >= Mode::Require) else {
            continue;
        };
        if mode == Mode::Disable && parameters.is_in_url("sslmode") {
            return Err(parameters.problem(name, "needs TLS, but also has sslmode=disable"));
        }
        mode = mode.max(need);
    }
    Ok(mode)
}
