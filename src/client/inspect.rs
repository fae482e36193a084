//! Looking at runs, workflows, hosts and events.

use std::time::Duration;

use serde::Serialize;

use super::{Client, EventFilter};
use crate::model::{
    Activity, DeadLetter, Entry, EventBacklog, HostInfo, JournalEntry, Json, Run, RunId, RunStatus, RunSummary, StageState, Step,
    VersionInfo, WorkflowInfo,
};
use crate::store::runs::{Payloads, StoredRun};
use crate::{Error, Result, Workflow};

/// Which runs to list.
#[derive(Clone, Debug)]
pub struct RunFilter {
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only those of this version.
    pub version: Option<String>,
    /// Only those with this status.
    pub status: Option<RunStatus>,
    /// Only those created before this one. The last run of a page gives the next page.
    pub before: Option<RunId>,
    /// At most this many. The default is 50.
    pub limit: usize,
}

impl Default for RunFilter {
    fn default() -> Self {
        Self { workflow: None, version: None, status: None, before: None, limit: 50 }
    }
}

/// What deploying a workflow would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Impact {
    /// Whether its version has not been registered before.
    pub is_new: bool,
    /// The other versions of the workflow that have open runs. Those runs stay behind, on their own versions.
    pub left_behind: Vec<VersionInfo>,
}

impl Client {
    /// A run in full.
    pub async fn get(&self, run_id: RunId) -> Result<Run> {
        self.assemble(self.store.run(run_id, Payloads::Always).await?).await
    }

    /// A run and its stages, without reading its payloads.
    pub async fn status(&self, run_id: RunId) -> Result<(RunSummary, Vec<StageState>)> {
        self.store.run(run_id, Payloads::Never).await.map(|stored| (stored.summary, stored.stages))
    }

    pub(super) async fn assemble(&self, stored: StoredRun) -> Result<Run> {
        let (input, outputs) = stored.payloads.expect("read with its payloads");
        let structure = &stored.definition.structure;
        let last = structure.groups.last().filter(|_| stored.summary.status == RunStatus::Completed);
        let outputs = self.blobs.resolve_all(&outputs).await?;
        Ok(Run { summary: stored.summary, input, output: last.map(|last| structure.join(last, &outputs)), stages: stored.stages })
    }

    /// Runs, newest first.
    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.store.run_summaries(&self.select(filter).await?).await
    }

    /// Like [`list`](Self::list), with the `before` that gives the next page, if there is one.
    pub async fn page(&self, filter: RunFilter) -> Result<(Vec<RunSummary>, Option<RunId>)> {
        let limit = filter.limit;
        let ids = self.select(&RunFilter { limit: limit.saturating_add(1), ..filter }).await?;
        let (page, rest) = ids.split_at(limit.min(ids.len()));
        Ok((self.summaries(page).await?, page.last().copied().filter(|_| !rest.is_empty())))
    }

    /// Those of `run_ids` that exist, in that order.
    pub async fn summaries(&self, run_ids: &[RunId]) -> Result<Vec<RunSummary>> {
        self.store.run_summaries(run_ids).await
    }

    /// The ids of the runs that [`list`](Self::list) would give, for a bulk cancel or redrive.
    pub async fn select(&self, filter: &RunFilter) -> Result<Vec<RunId>> {
        let definitions = self.store.find_definitions(filter.workflow.as_deref(), filter.version.as_deref()).await?;
        self.store.run_ids(&definitions, filter.status, filter.before, filter.limit.min(i64::MAX as usize)).await
    }

    /// The output of one stage of a run, if it has completed.
    pub async fn stage_output(&self, run_id: RunId, stage_id: &str) -> Result<Option<Json>> {
        let definition = self.store.run(run_id, Payloads::Never).await?.definition;
        let position = definition.position_of(stage_id).ok_or_else(|| Error::NotFound(definition.no_such_stage(stage_id)))?;
        Ok(self.blobs.resolve_all(&self.store.stage_outputs(run_id, position..position + 1).await?).await?.pop())
    }

    /// Up to `limit` of a run's log lines and progress reports, from the one after the id `after` (0 for the first).
    pub async fn logs(&self, run_id: RunId, after: i64, limit: usize) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["log", "progress"], after, limit).await
    }

    /// The last `limit` of a run's log lines and progress reports, oldest first.
    pub async fn last_logs(&self, run_id: RunId, limit: usize) -> Result<Vec<JournalEntry>> {
        self.store.last_logs(run_id, limit).await
    }

    /// A run's annotations, oldest first.
    pub async fn annotations(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["annotation"], 0, i64::MAX as usize).await
    }

    /// A run's attempts that were not their stage's last, oldest first.
    pub async fn attempts(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["attempt"], 0, i64::MAX as usize).await
    }

    /// A run's artifacts, oldest first.
    pub async fn artifacts(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["artifact"], 0, i64::MAX as usize).await
    }

    /// The content of a run's latest artifact of this name.
    pub async fn artifact(&self, run_id: RunId, name: &str) -> Result<Vec<u8>> {
        let key = self.artifacts(run_id).await?.into_iter().rev().find_map(|artifact| match artifact.entry {
            Entry::Artifact { name: found, key, .. } if found == name => Some(key),
            _ => None,
        });
        self.blobs.get(&key.ok_or_else(|| Error::NotFound(format!("run {run_id} has no artifact {name}")))?).await
    }

    async fn journal(&self, run_id: RunId, kinds: &[&str], after: i64, limit: usize) -> Result<Vec<JournalEntry>> {
        let entries = self.store.journal(run_id, kinds, after, limit).await?;
        if entries.is_empty() && self.store.run_summaries(&[run_id]).await?.is_empty() {
            return Err(run_id.not_found());
        }
        Ok(entries)
    }

    /// A run's durable steps, in the order in which they began.
    pub async fn steps(&self, run_id: RunId) -> Result<Vec<Step>> {
        self.store.steps(run_id, &self.store.run(run_id, Payloads::Never).await?.definition).await
    }

    /// What happened to one workflow or to all in each of the last `periods`, oldest first. A period is whole minutes long.
    pub async fn activity(&self, workflow: Option<&str>, period: Duration, periods: u32) -> Result<Vec<Activity>> {
        self.store.activity(&self.store.find_definitions(workflow, None).await?, period, periods).await
    }

    /// Every workflow, with its route.
    pub async fn workflows(&self) -> Result<Vec<WorkflowInfo>> {
        self.store.workflows().await
    }

    /// The versions of one workflow or of all, newest first.
    pub async fn versions(&self, workflow: Option<&str>) -> Result<Vec<VersionInfo>> {
        self.store.versions(&self.store.find_definitions(workflow, None).await?).await
    }

    /// What deploying `workflow` would do. It is an error if its label is registered with another structure.
    pub async fn impact(&self, workflow: &Workflow) -> Result<Impact> {
        let registered = match self.store.registered_structure(workflow.id(), workflow.version()).await {
            Err(Error::NotMigrated) => return Ok(Impact { is_new: true, left_behind: vec![] }),
            registered => registered?,
        };
        if registered.as_ref().is_some_and(|structure| structure.hash() != workflow.structure_hash()) {
            return Err(workflow.pair().label_taken());
        }
        let mut versions = self.versions(None).await?;
        versions.retain(|other| other.workflow == workflow.id() && other.version != workflow.version() && other.open_runs > 0);
        Ok(Impact { is_new: registered.is_none(), left_behind: versions })
    }

    /// The live hosts, and with `with_gone` those of the last day that have stopped or fallen silent.
    pub async fn hosts(&self, with_gone: bool) -> Result<Vec<HostInfo>> {
        self.store.hosts(with_gone).await
    }

    /// Each workflow's undelivered events.
    pub async fn event_backlogs(&self) -> Result<Vec<EventBacklog>> {
        self.store.event_backlogs().await
    }

    /// Up to `limit` dead letters, those of the oldest runs first.
    pub async fn dead_letters(&self, filter: &EventFilter, limit: usize) -> Result<Vec<DeadLetter>> {
        self.store.dead_letters(filter, limit).await
    }
}
