//! What only the CLI, the API and the console ask for.

use std::time::Duration;

use serde::Serialize;

use super::Client;
use crate::model::{
    Activity, JournalEntry, Json, MessageInfo, Pair, Run, RunId, RunSummary, VersionInfo,
};
use crate::store::runs::Payloads;
use crate::{Error, Result};

/// What deploying a workflow would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Impact {
    /// Whether its version has not been registered before.
    pub is_new: bool,
    /// The other versions of the workflow that have open runs. Those runs stay behind, on their own
    /// versions.
    pub left_behind: Vec<VersionInfo>,
}

impl Client {
    /// Like [`get`](Self::get), but the output is neither read nor given.
    pub(crate) async fn get_without_output(&self, run_id: RunId) -> Result<Run> {
        let stored = self.store.run(run_id, Payloads::Always).await?;
        self.assemble_with(stored, None).await
    }

    /// The bytes in a run's earlier attempts, steps and annotations.
    pub(crate) async fn history_bytes(&self, run_id: RunId) -> Result<usize> {
        let kinds = ["attempt", "annotation"];
        let entries = self
            .store
            .journal_bytes(run_id, &kinds, 0, usize::MAX)
            .await?;
        Ok(entries + self.store.step_bytes(run_id).await?)
    }

    /// Whether a workflow asks for arrays, and `array` is one that it would take as its input.
    pub(crate) async fn takes_array(
        &self,
        workflow: &str,
        version: Option<&str>,
        array: &Json,
    ) -> Result<bool> {
        let workflows = self.workflows().await?;
        let route = workflows
            .iter()
            .find(|info| info.workflow == workflow)
            .and_then(|info| info.route.as_deref());
        let Some(version) = version.or(route) else {
            return Ok(false);
        };
        let definition = self.store.find_definition(workflow, version).await?;
        // A schema that says nothing of types takes an array too, but does not ask for one.
        let takes_any_type = definition.check_input(&Json::trusted("true")).is_ok();
        Ok(!takes_any_type && definition.check_input(array).is_ok())
    }

    /// Those of `run_ids` that exist, in that order.
    pub(crate) async fn summaries(&self, run_ids: &[RunId]) -> Result<Vec<RunSummary>> {
        self.store.run_summaries(run_ids).await
    }

    /// The last `limit` of a run's log lines and progress reports, oldest first.
    pub(crate) async fn last_logs(&self, run_id: RunId, limit: usize) -> Result<Vec<JournalEntry>> {
        self.store.last_logs(run_id, limit).await
    }

    /// The last `limit` of a run's messages, oldest first.
    pub(crate) async fn last_messages(
        &self,
        run_id: RunId,
        limit: usize,
    ) -> Result<Vec<MessageInfo>> {
        let after = self.store.count_messages(run_id).await? - limit as i32;
        self.store.messages(run_id, after, limit).await
    }

    /// What happened to one workflow or to all in each of the last `periods`, oldest first. A
    /// period is whole minutes long.
    pub(crate) async fn activity(
        &self,
        workflow: Option<&str>,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Activity>> {
        self.store
            .activity(
                &self.store.find_definitions(workflow, None).await?,
                period,
                periods,
            )
            .await
    }

    /// What deploying a version would do. It is an error if its label stands for another structure.
    pub(crate) async fn impact(&self, pair: &Pair, structure_hash: &str) -> Result<Impact> {
        let registered = match self
            .store
            .registered_structure(&pair.workflow, &pair.version)
            .await
        {
            Err(Error::NotMigrated) => {
                return Ok(Impact {
                    is_new: true,
                    left_behind: vec![],
                });
            }
            registered => registered?,
        };
        if registered
            .as_ref()
            .is_some_and(|structure| structure.hash() != structure_hash)
        {
            return Err(pair.label_taken());
        }
        let mut versions = self.versions(None).await?;
        versions.retain(|other| {
            other.workflow == pair.workflow && other.version != pair.version && other.open_runs > 0
        });
        Ok(Impact {
            is_new: registered.is_none(),
            left_behind: versions,
        })
    }
}
