//! What only the test kit does, and only to its own server.

use super::{Notice, Store};
use crate::{Result, RunId, Timestamp};

/// What a run and the descendants that it waits for are doing.
#[derive(sqlx::FromRow)]
pub(crate) struct FamilyActivity {
    pub now: Timestamp,
    /// Something goes on without the clock being moved.
    pub is_busy: bool,
    /// The first of the timers that are no timeouts.
    pub next_timer: Option<Timestamp>,
}

impl Store {
    pub async fn family_activity(&self, run_id: RunId) -> Result<FamilyActivity> {
        self.one(sql_file!("family_read_activity").bind("run", run_id))
            .await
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
