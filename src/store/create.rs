//! Creating runs, through the function that SQL callers use too.

use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection, query};

use super::{Notice, Session, Store, connection::Query};
use crate::Result;
use crate::model::{DefinitionId, Json, RunId, Timestamp};

/// Runs of one workflow that differ only in their inputs and keys.
#[derive(Debug, Default)]
pub(crate) struct NewRuns<'a> {
    pub workflow: &'a str,
    pub version: Option<&'a str>,
    /// Each input with its idempotency key.
    pub items: &'a [(Json, Option<String>)],
    pub config: Option<&'a Json>,
    pub priority: i16,
    pub start_at: Option<Timestamp>,
    pub traceparent: Option<&'a str>,
    /// The definitions that the inputs are known to fit. `None` leaves the check to the host.
    pub checked: Option<&'a [DefinitionId]>,
    /// Makes them gate runs, which only this revision may claim.
    pub gate_of_revision: Option<i32>,
}

/// One run; or, alone and without an id, the definition that the inputs must be checked against first.
#[derive(Debug, FromRow)]
pub(crate) struct CreatedRow {
    pub run_id: Option<RunId>,
    pub definition_id: DefinitionId,
    pub created: bool,
}

const CALL: &str = "create_runs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";

impl NewRuns<'_> {
    fn query(&self, schema: &str) -> Query<'static> {
        let call = query(AssertSqlSafe(format!(
            "SELECT run_id, definition_id, created FROM \"{schema}\".{CALL}"
        )));
        bind_columns!(
            call.bind(self.workflow).bind(self.version),
            self.items,
            |(input, key)| input.as_str(),
            key.as_deref()
        )
        .bind(self.config.map(Json::as_str))
        .bind(i32::from(self.priority))
        .bind(self.start_at)
        .bind(self.traceparent)
        .bind(self.checked)
        .bind(self.gate_of_revision)
    }
}

impl Store {
    pub async fn create_runs(&self, runs: &NewRuns<'_>) -> Result<Vec<CreatedRow>> {
        let rows: Vec<CreatedRow> = self.all(runs.query(self.schema())).await?;
        if rows.iter().any(|row| row.created) {
            self.notify(Notice::Work(runs.workflow.into()));
        }
        Ok(rows)
    }

    /// Creates runs on the caller's connection, in whatever transaction it has open. It sends no notice.
    pub async fn create_runs_on(
        &self,
        connection: &mut PgConnection,
        runs: &NewRuns<'_>,
    ) -> Result<Vec<CreatedRow>> {
        let rows = connection
            .fetch_all(runs.query(self.schema()).persistent(false))
            .await?;
        rows.iter()
            .map(|row| Ok(CreatedRow::from_row(row)?))
            .collect()
    }
}

impl Session {
    /// Creates runs in this transaction. It sends no notice.
    pub async fn create_runs(&mut self, runs: &NewRuns<'_>) -> Result<Vec<CreatedRow>> {
        self.all(runs.query(self.store.schema())).await
    }
}
