//! A database for one test.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::Postgres;
use crate::store::Store;
use crate::{Client, Result};

/// A new, migrated database on a server that all the tests of a process share, and that goes when
/// the process does.
pub struct TestDatabase {
    url: String,
    client: Client,
}

impl TestDatabase {
    /// Makes one.
    ///
    /// # Panics
    /// If PostgreSQL is not installed or does not start.
    pub async fn new() -> Self {
        Self::try_new()
            .await
            .unwrap_or_else(|error| panic!("no test database: {error}"))
    }

    pub(super) async fn try_new() -> Result<Self> {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        let server = SERVER.get_or_try_init(Postgres::temporary).await?;
        let name = format!("test_{:x}", rand::random::<u64>());
        Store::lazy(&server.url().into(), 1)?
            .create_database(&name)
            .await?;
        let url = format!("{}/{name}", server.url().trim_end_matches("/postgres"));
        let client = Client::connect(&url).await?;
        client.migrate().await?;
        Ok(Self { url, client })
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client on it.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Moves its clock forward. Timers, retries, leases and retention all go by that clock.
    pub async fn advance(&self, by: Duration) -> Result<()> {
        self.client.store.advance_clock(by).await?;
        self.client.flush().await;
        Ok(())
    }
}

impl std::fmt::Debug for TestDatabase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TestDatabase")
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
