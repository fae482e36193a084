//! Where the database is.

use std::fmt;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::{Error, Result};

/// Where the database is, and which schema in it is hostpool's.
#[derive(Clone, PartialEq, Eq, Hash, clap::Args)]
#[command(next_help_heading = "Database", about = None, long_about = None)]
#[non_exhaustive]
pub struct DatabaseConfig {
    /// The PostgreSQL URL.
    #[arg(long = "database-url", env = "DATABASE_URL", hide_env_values = true, global = true, value_name = "URL")]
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
    /// The certificate of a private CA, as PEM text. It makes `sslmode` default to `verify-full`.
    #[arg(long = "database-ca", env = "HOSTPOOL_DATABASE_CA", hide_env_values = true, global = true, value_name = "PEM")]
    #[arg(allow_hyphen_values = true)]
    pub ca: Option<String>,
    /// The schema that holds hostpool's tables.
    #[arg(long, env = "HOSTPOOL_SCHEMA", default_value = DEFAULT_SCHEMA, global = true, value_name = "NAME")]
    pub schema: String,
}

const DEFAULT_SCHEMA: &str = "hostpool";

impl DatabaseConfig {
    /// The database at `url`, with the default schema.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), direct_url: None, ca: None, schema: DEFAULT_SCHEMA.into() }
    }

    /// The schema's name, checked so that it can stand in a statement.
    pub(super) fn checked_schema(&self) -> Result<String> {
        let plain = self.schema.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        // Short enough that a channel's name, which starts with it, stays within PostgreSQL's 63 bytes.
        if plain && (1..=50).contains(&self.schema.len()) {
            return Ok(self.schema.clone());
        }
        Err(Error::InvalidConfig(format!(
            "the schema {:?} must be 1 to 50 lower-case letters, digits or underscores",
            self.schema
        )))
    }

    pub(super) fn connect_options(&self, url: &str) -> Result<PgConnectOptions> {
        let wrong = |why: String| Error::InvalidConfig(format!("the database URL {why}"));
        // A Secret made from a file keeps that file's byte-order mark and line ending.
        let url: url::Url =
            url.trim_start_matches('\u{feff}').trim().parse().map_err(|error| wrong(format!("is not a URL: {error}")))?;
        if !["postgres", "postgresql"].contains(&url.scheme()) {
            return Err(wrong("must start with postgres://".into()));
        }
        let mut options = PgConnectOptions::from_url(&url).map_err(|error| wrong(format!("is wrong: {error}")))?;
        if let Some(ca) = &self.ca {
            options = options.ssl_root_cert_from_pem(ca.clone().into_bytes());
            if !url.query_pairs().any(|(key, _)| key == "sslmode") {
                options = options.ssl_mode(PgSslMode::VerifyFull);
            }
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
        f.debug_struct("DatabaseConfig").field("schema", &self.schema).finish_non_exhaustive()
    }
}
