//! What is registered, who serves it, and how events are getting on.

use sqlx::query;

use super::{Store, outbox::EventFilter};
use crate::Result;
use crate::model::{DeadLetter, EventBacklog, HostInfo, VersionInfo, WorkflowInfo};

impl Store {
    pub async fn workflows(&self) -> Result<Vec<WorkflowInfo>> {
        self.all(query(include_str!("sql/workflow_list.sql"))).await
    }

    pub async fn versions(&self, definitions: &[i32]) -> Result<Vec<VersionInfo>> {
        self.all(query(include_str!("sql/definition_list.sql")).bind(definitions))
            .await
    }

    /// The structure registered under a version's label, if there is one.
    #[cfg(feature = "cli")]
    pub async fn registered_structure(
        &self,
        workflow: &str,
        version: &str,
    ) -> Result<Option<crate::model::Structure>> {
        let read = query("SELECT structure FROM definition WHERE workflow = $1 AND version = $2")
            .bind(workflow)
            .bind(version);
        self.optional::<(crate::Json,)>(read)
            .await?
            .map(|(structure,)| structure.decode())
            .transpose()
    }

    pub async fn hosts(&self, with_gone: bool) -> Result<Vec<HostInfo>> {
        self.all(query(include_str!("sql/host_list.sql")).bind(with_gone))
            .await
    }

    pub async fn event_backlogs(&self) -> Result<Vec<EventBacklog>> {
        self.all(query(include_str!("sql/outbox_list_backlogs.sql")))
            .await
    }

    pub async fn dead_letters(
        &self,
        filter: &EventFilter,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        let list = query(
            "SELECT run_id, workflow, failures, first_failed_at, last_error, sequence, split_part(event, ' ', 1) AS event,
                    (SELECT count(*) - 1 FROM held_event WHERE run_id = h.run_id) AS held_behind
             FROM (SELECT * FROM event_hold WHERE retry_at IS NULL AND ($1::text IS NULL OR workflow = $1) AND ($2::uuid IS NULL OR run_id = $2)
                   ORDER BY run_id LIMIT $3) h,
                  LATERAL (SELECT sequence, event FROM held_event WHERE run_id = h.run_id ORDER BY sequence LIMIT 1) first",
        );
        self.all(
            list.bind(&filter.workflow)
                .bind(filter.run_id)
                .bind(limit as i64),
        )
        .await
    }
}
