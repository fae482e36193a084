//! What every subcommand is given: the global flags, and a client for their database.

use std::sync::OnceLock;

use super::dev;
use super::output::Output;
use crate::{Client, DatabaseConfig, Error, Result};

pub(super) struct Invocation {
    pub output: Output,
    pub given: DatabaseConfig,
    client: OnceLock<Client>,
}

impl Invocation {
    pub fn new(output: Output, given: DatabaseConfig) -> Self {
        Self {
            output,
            given,
            client: OnceLock::new(),
        }
    }

    /// The database that was given, or else that of a `hostpool dev` in this folder.
    pub fn database(&self) -> Result<DatabaseConfig> {
        let given = self.given_url().map(str::to_owned);
        match given.or_else(dev::database::running_url) {
            Some(url) => Ok(self.database_at(url)),
            None => Err(Error::invalid_config(
                "no database: pass --database-url, set DATABASE_URL, \
                 or start `hostpool dev` in this folder",
            )),
        }
    }

    pub fn given_url(&self) -> Option<&str> {
        self.given
            .url
            .as_deref()
            .filter(|url| !url.trim().is_empty())
    }

    pub fn database_at(&self, url: String) -> DatabaseConfig {
        DatabaseConfig {
            url: Some(url),
            ..self.given.clone()
        }
    }

    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::connect_lazy(self.database()?)?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Tells the hosts of what the command changed, if it used the database.
    pub async fn flush(&self) {
        if let Some(client) = self.client.get() {
            client.flush().await;
        }
    }
}
