//! What only the test kit does, and only to its own server.

use super::{Notice, Store};
use crate::{Result, Timestamp};

impl Store {
    pub async fn read_clock(&self) -> Result<Timestamp> {
        Ok(self.one::<(Timestamp,)>(sql!("SELECT clock()")).await?.0)
    }

    /// Moves the database's clock forward for every session.
    pub async fn advance_clock(&self, by: std::time::Duration) -> Result<()> {
        let mut tx = self.transaction().await?;
        let (ahead,): (f64,) = tx
            .one(sql!(
                "SELECT extract(epoch FROM clock() - statement_timestamp())::float8"
            ))
            .await?;
        let ahead = ahead + by.as_secs_f64();
        tx.script(format!(
            "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
             RETURN statement_timestamp() + interval '{ahead} seconds'"
        ))
        .await?;
        tx.commit().await?;
        self.notify(Notice::Resync);
        Ok(())
    }

    /// Makes a database beside this one.
    pub async fn create_database(&self, name: &str) -> Result<()> {
        self.script(format!("CREATE DATABASE \"{name}\"")).await
    }
}
