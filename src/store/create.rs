//! Creating runs, through the function that SQL callers use too.

use sqlx::postgres::PgBindIterExt;
use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection, query};

use super::{Notice, Session, Store, connection::Query};
use crate::Result;
use crate::model::{DefinitionId, Json, Labels, RunId, Timestamp};

/// Runs of one workflow that differ only in their inputs and keys.
#[derive(Debug, Default)]
pub(crate) struct NewRuns<'a> {
    pub workflow: &'a str,
    pub version: Option<&'a str>,
    /// Each input with its idempotency key.
    pub items: &'a [(Json, Option<String>)],
    pub config: Option<&'a Json>,
    pub labels: Option<&'a Labels>,
    pub priority: i16,
    pub start_at: Option<Timestamp>,
    pub traceparent: Option<&'a str>,
    /// The definitions that the inputs are known to fit. `None` leaves the check to the host.
    pub checked: Option<&'a [DefinitionId]>,
    /// Makes them gate runs, which only this revision may claim.
    pub gate_of_revision: Option<i32>,
}

/// One run; or, alone and without an id, the definition that the inputs must be checked against
/// first.
#[derive(Debug, FromRow)]
pub(crate) struct CreatedRow {
    pub run_id: Option<RunId>,
    pub definition_id: DefinitionId,
    pub created: bool,
}

impl NewRuns<'_> {
    /// It names the schema, because a caller's own connection has another search path.
    fn query(&self, schema: &str) -> Query<'static> {
        let inputs = self.items.iter().map(|(input, _)| input.as_str());
        let keys = self.items.iter().map(|(_, key)| key.as_deref());
        let call = format!(
            r#"SELECT run_id, definition_id, created FROM "{schema}".create_runs(
                 workflow_name => $1, version_name => $2, inputs => $3, keys => $4, run_config => $5,
                 run_priority => $6, start_at => $7, trace => $8, checked => $9, gate_of_revision => $10,
                 run_labels => $11, parent => NULL)"#
        );
        query(AssertSqlSafe(call))
            .bind(self.workflow)
            .bind(self.version)
            .bind(inputs.bind_iter())
            .bind(keys.bind_iter())
            .bind(self.config.map(Json::as_str))
            .bind(i32::from(self.priority))
            .bind(self.start_at)
            .bind(self.traceparent)
            .bind(self.checked)
            .bind(self.gate_of_revision)
            .bind(self.labels.map(sqlx::types::Json))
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

    /// Creates runs on the caller's connection, in whatever transaction it has open. It sends no
    /// notice.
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
