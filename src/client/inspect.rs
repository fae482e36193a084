//! Looking at runs, workflows, hosts and events.

use super::{Client, EventFilter};
use crate::Result;
use crate::model::{
    DeadLetter, EventBacklog, HostInfo, JournalEntry, Json, Run, RunId, RunStatus, RunSummary,
    StageState, Step, VersionInfo, WorkflowInfo,
};
use crate::store::runs::{Payloads, StoredRun};

/// The kinds of journal entries that make up a run's log.
pub(crate) const LOG_KINDS: &[&str] = &["log", "progress"];

impl Client {
    /// A run in full.
    pub async fn get(&self, run_id: RunId) -> Result<Run> {
        self.assemble(self.store.run(run_id, Payloads::Always).await?)
            .await
    }

    /// A run and its stages, without reading its payloads.
    pub(crate) async fn status(&self, run_id: RunId) -> Result<(RunSummary, Vec<StageState>)> {
        self.store
            .run(run_id, Payloads::Never)
            .await
            .map(|stored| (stored.summary, stored.stages))
    }

    pub(super) async fn assemble(&self, stored: StoredRun) -> Result<Run> {
        let (_, outputs) = stored.payloads.as_ref().expect("read with its payloads");
        let structure = &stored.definition.structure;
        let is_completed = stored.summary.status == RunStatus::Completed;
        let outputs = self.blobs.resolve_all(outputs).await?;
        let output = is_completed.then(|| structure.join(structure.output_group(), &outputs));
        self.assemble_with(stored, output).await
    }

    pub(super) async fn assemble_with(
        &self,
        stored: StoredRun,
        output: Option<Json>,
    ) -> Result<Run> {
        let waiting_for = self.store.waiting_for(&stored).await?;
        let children = if stored.has_children {
            self.children(stored.summary.run_id).await?
        } else {
            vec![]
        };
        let (input, _) = stored.payloads.expect("read with its payloads");
        Ok(Run {
            summary: stored.summary,
            input,
            output,
            stages: stored.stages,
            children,
            waiting_for,
        })
    }

    /// The output of one stage of a run, if it has completed.
    pub async fn stage_output(&self, run_id: RunId, stage_id: &str) -> Result<Option<Json>> {
        let definition = self.store.run(run_id, Payloads::Never).await?.definition;
        let position = definition
            .position_of(stage_id)
            .ok_or_else(|| definition.no_such_stage(stage_id))?;
        let stored = self
            .store
            .stage_outputs(run_id, position..position + 1)
            .await?;
        Ok(self.blobs.resolve_all(&stored).await?.pop())
    }

    /// Up to `limit` of a run's log lines and progress reports, from the one after the id `after`
    /// (0 for the first).
    pub async fn logs(&self, run_id: RunId, after: i64, limit: usize) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, LOG_KINDS, after, limit).await
    }

    /// A run's annotations, oldest first.
    pub async fn annotations(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["annotation"], 0, i64::MAX as usize)
            .await
    }

    /// A run's attempts that were not their stage's last, oldest first.
    pub async fn attempts(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["attempt"], 0, i64::MAX as usize)
            .await
    }

    pub(super) async fn journal(
        &self,
        run_id: RunId,
        kinds: &[&str],
        after: i64,
        limit: usize,
    ) -> Result<Vec<JournalEntry>> {
        let entries = self.store.journal(run_id, kinds, after, limit).await?;
        if entries.is_empty() && self.store.run_summaries(&[run_id]).await?.is_empty() {
            return Err(run_id.not_found());
        }
        Ok(entries)
    }

    /// A run's durable steps, in the order in which they began.
    pub async fn steps(&self, run_id: RunId) -> Result<Vec<Step>> {
        let run = self.store.run(run_id, Payloads::Never).await?;
        self.store.steps(run_id, &run.definition).await
    }

    /// Every workflow, with its route.
    pub async fn workflows(&self) -> Result<Vec<WorkflowInfo>> {
        self.store.workflows().await
    }

    /// The versions of one workflow or of all, newest first.
    pub async fn versions(&self, workflow: Option<&str>) -> Result<Vec<VersionInfo>> {
        self.store
            .versions(&self.store.find_definitions(workflow, None).await?)
            .await
    }

    /// The live hosts, and with `with_gone` those of the last day that have stopped or fallen
    /// silent.
    pub async fn hosts(&self, with_gone: bool) -> Result<Vec<HostInfo>> {
        self.store.hosts(with_gone).await
    }

    /// Each workflow's undelivered events.
    pub async fn event_backlogs(&self) -> Result<Vec<EventBacklog>> {
        self.store.event_backlogs().await
    }

    /// Up to `limit` dead letters, those of the oldest runs first.
    pub async fn dead_letters(
        &self,
        filter: &EventFilter,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        self.store.dead_letters(filter, limit).await
    }
}
