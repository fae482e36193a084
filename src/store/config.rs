//! Where the database is.

use std::fmt;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::{Error, Result, text::trim_setting};

/// Where the database is, and which schema in it is hostpool's.
#[derive(Clone, PartialEq, Eq, Hash, clap::Args)]
#[command(next_help_heading = "Database", about = None, long_about = None)]
#[non_exhaustive]
pub struct DatabaseConfig {
    /// The PostgreSQL URL.
    #[arg(
        long = "database-url",
        env = "DATABASE_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    pub url: Option<String>,
    /// A URL that bypasses a transaction pooler, for notifications. Without one, workers behind a pooler poll.
    #[arg(
        long = "database-direct-url",
        env = "HOSTPOOL_DATABASE_DIRECT_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    pub direct_url: Option<String>,
    /// The certificate of a private CA, as PEM text. It makes an `sslmode` of `prefer` or `require` into `verify-full`.
    #[arg(
        long = "database-ca",
        env = "HOSTPOOL_DATABASE_CA",
        hide_env_values = true,
        global = true,
        value_name = "PEM"
    )]
    #[arg(allow_hyphen_values = true)]
    pub ca: Option<String>,
    /// The schema that holds hostpool's tables.
    #[arg(long, env = "HOSTPOOL_SCHEMA", default_value = DEFAULT_SCHEMA, global = true, value_name = "NAME")]
    pub schema: String,
}

const DEFAULT_SCHEMA: &str = "hostpool";
/// The parameters of a URL that the driver knows, by libpq's names and by its own.
const PLAIN_PARAMETERS: [&str; 8] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];
const TLS_PARAMETERS: [&str; 6] = [
    "sslmode", "ssl-mode", "sslcert", "ssl-cert", "sslkey", "ssl-key",
];
const CA_PARAMETERS: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];

impl DatabaseConfig {
    /// The database at `url`, with the default schema.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: Some(url.into()),
            direct_url: None,
            ca: None,
            schema: DEFAULT_SCHEMA.into(),
        }
    }

    /// The schema's name, checked so that it can stand in a statement.
    pub(super) fn checked_schema(&self) -> Result<String> {
        let plain = self
            .schema
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        // Short enough that a channel's name, which starts with it, stays within PostgreSQL's 63 bytes.
        if plain && (1..=50).contains(&self.schema.len()) {
            return Ok(self.schema.clone());
        }
        Err(Error::invalid_config(format!(
            "the schema {:?} must be 1 to 50 lower-case letters, digits or underscores",
            self.schema
        )))
    }

    pub(super) fn connect_options(&self, url: &str) -> Result<PgConnectOptions> {
        let wrong = |why: String| Error::invalid_config(format!("the database URL {why}"));
        let mut url: url::Url = trim_setting(url)
            .parse()
            .map_err(|error| wrong(format!("is not a URL: {error}")))?;
        if !["postgres", "postgresql"].contains(&url.scheme()) {
            return Err(wrong("must start with postgres://".into()));
        }
        // The driver would log the others with their values, and one may be a password.
        let is_known = |name: &str| {
            PLAIN_PARAMETERS
                .iter()
                .chain(&TLS_PARAMETERS)
                .chain(&CA_PARAMETERS)
                .any(|known| *known == name)
        };
        let (known, others): (Vec<_>, Vec<_>) = url
            .query_pairs()
            .into_owned()
            .partition(|(name, _)| is_known(name));
        others.iter().for_each(|(name, _)| {
            tracing::warn!("the database URL's parameter {name} has no effect")
        });
        url.query_pairs_mut().clear().extend_pairs(&known);
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|error| wrong(format!("is wrong: {error}")))?;
        if let Some(ca) = &self.ca {
            options = options.ssl_root_cert_from_pem(trim_setting(ca).into());
        }
        // Unlike libpq, the driver verifies nothing under `require`, even if it has a CA.
        let has_ca = self.ca.is_some()
            || known
                .iter()
                .any(|(name, _)| CA_PARAMETERS.contains(&name.as_str()));
        if has_ca
            && matches!(
                options.get_ssl_mode(),
                PgSslMode::Prefer | PgSslMode::Require
            )
        {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        if options.get_application_name().is_none() {
            options = options.application_name("hostpool");
        }
        // PgBouncer refuses `extra_float_digits`, and the binary protocol does not need it.
        Ok(options.extra_float_digits(None).disable_statement_logging())
    }
}

impl<T: Into<String>> From<T> for DatabaseConfig {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

impl fmt::Debug for DatabaseConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseConfig")
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ca_is_verified_unless_the_url_turns_that_off() {
        for (query, ca, mode) in [
            ("sslmode=require&channel_binding=require", None, "Require"),
            ("", Some("pem"), "VerifyFull"),
            ("sslmode=require", Some("pem"), "VerifyFull"),
            ("sslmode=require&sslrootcert=/ca.crt", None, "VerifyFull"),
            ("sslmode=verify-ca", Some("pem"), "VerifyCa"),
            ("sslmode=disable", Some("pem"), "Disable"),
        ] {
            let config = DatabaseConfig {
                ca: ca.map(Into::into),
                ..DatabaseConfig::new("")
            };
            let options = config
                .connect_options(&format!("postgres://127.0.0.1/db?{query}"))
                .unwrap();
            assert_eq!(format!("{:?}", options.get_ssl_mode()), mode, "{query}");
        }
    }
}
