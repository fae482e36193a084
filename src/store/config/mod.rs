//! Where the database is.

mod parameters;
mod security;
mod target;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

pub(super) use self::security::{Pem, Roots, Tls};
pub(super) use self::target::{Server, ServerKind, Target};
use crate::{Error, Result};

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
    /// A URL that bypasses a transaction pooler, for notifications. Without one, workers behind a
    /// pooler poll.
    #[arg(
        long = "database-direct-url",
        env = "HOSTPOOL_DATABASE_DIRECT_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    pub direct_url: Option<String>,
    /// The certificate of a private CA, as PEM text. No other CA is then trusted. It makes an
    /// `sslmode` of `prefer` or `require` into `verify-full`.
    #[arg(
        long = "database-ca",
        env = "HOSTPOOL_DATABASE_CA",
        hide_env_values = true,
        global = true,
        value_name = "PEM"
    )]
    #[arg(allow_hyphen_values = true)]
    pub ca: Option<String>,
    /// A file that holds the password. It is read for each new connection, and takes the place of
    /// a password in the URL.
    #[arg(
        long = "database-password-file",
        env = "HOSTPOOL_DATABASE_PASSWORD_FILE",
        global = true,
        value_name = "FILE"
    )]
    pub password_file: Option<PathBuf>,
    /// The schema that holds hostpool's tables.
    #[arg(long, env = "HOSTPOOL_SCHEMA", default_value = DEFAULT_SCHEMA)]
    #[arg(global = true, value_name = "NAME")]
    pub schema: String,
    /// Is added to each host name without a dot, for a URL that was written for another namespace.
    #[arg(skip)]
    pub(crate) short_host_domain: Option<String>,
}

const DEFAULT_SCHEMA: &str = "hostpool";

impl DatabaseConfig {
    /// The database at `url`, with the default schema.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: Some(url.into()),
            direct_url: None,
            ca: None,
            password_file: None,
            schema: DEFAULT_SCHEMA.into(),
            short_host_domain: None,
        }
    }

    /// The schema's name, checked so that it can stand in a statement.
    pub(super) fn checked_schema(&self) -> Result<String> {
        let plain = self
            .schema
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        // A channel's name starts with it, and must stay within PostgreSQL's 63 bytes.
        if plain && (1..=50).contains(&self.schema.len()) {
            return Ok(self.schema.clone());
        }
        Err(Error::invalid_config(format!(
            "the schema {:?} must be 1 to 50 lower-case letters, digits or underscores",
            self.schema
        )))
    }

    /// Reads `url`, and fills its gaps from the `PG*` variables.
    pub(super) fn target(&self, url: &str) -> Result<Target> {
        Target::new(self, url, |name| std::env::var(name).ok())
            .map_err(|problem| Error::invalid_config(format!("the database URL {problem}")))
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
