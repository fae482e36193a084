//! Steering runs, routes and events.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Client, EventFilter};
use crate::model::fit::FitCheck;
use crate::model::{
    Cleanup, Definition, DefinitionId, Json, Payload, RedriveFrom, RunId, RunStatus, check_name,
};
use crate::store::moves::{MoveCheck, MoveMode};
use crate::store::{past_contention, runs::Payloads};
use crate::{Conflict, Error, Result};

/// Which runs to move.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RunSelection {
    /// This one.
    Run(RunId),
    /// All the open runs of a version.
    Version {
        /// The workflow.
        workflow: String,
        /// The version.
        version: String,
    },
}

/// What a move did, or would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MoveReport {
    /// Whether the runs were moved: all of them fit, and it was no dry run.
    pub moved: bool,
    /// The runs that fit the target.
    pub fit: Vec<RunId>,
    /// The runs that do not.
    pub misfits: Vec<Misfit>,
}

/// A run that does not fit the target of a move.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Misfit {
    /// The run.
    pub run_id: RunId,
    /// Why.
    pub reason: String,
}

/// Which finished runs to delete.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Purge {
    /// Those that finished longer ago than this.
    pub older_than: Duration,
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only those with these statuses; all finished ones if it is empty.
    pub statuses: Vec<RunStatus>,
}

impl Purge {
    /// Every run that finished longer ago than `age`.
    pub fn older_than(age: Duration) -> Self {
        Self {
            older_than: age,
            workflow: None,
            statuses: vec![],
        }
    }

    /// Only those of this workflow.
    pub fn workflow(mut self, workflow: impl Into<String>) -> Self {
        self.workflow = Some(workflow.into());
        self
    }

    /// Only those with this status, or with one of those named before.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.statuses.push(status);
        self
    }
}

impl Client {
    /// Cancels a run and its children, and aborts their running stages. A run with `undo` or
    /// `finally` stages stays open until those have run. Says whether it was still open.
    pub async fn cancel(&self, run_id: RunId, reason: Option<&str>) -> Result<bool> {
        self.cancel_one(run_id, reason, Cleanup::Run).await
    }

    /// Like [`cancel`](Self::cancel), but no clean-up runs, and one that is running is aborted.
    pub async fn force_cancel(&self, run_id: RunId, reason: Option<&str>) -> Result<bool> {
        self.cancel_one(run_id, reason, Cleanup::Skip).await
    }

    /// Cancels those of `run_ids` that are open, and says how many those were.
    pub async fn cancel_all(&self, run_ids: &[RunId], reason: Option<&str>) -> Result<usize> {
        self.cancel_pages(run_ids, reason, Cleanup::Run).await
    }

    /// Like [`cancel_all`](Self::cancel_all), without their clean-ups.
    pub async fn force_cancel_all(&self, run_ids: &[RunId], reason: Option<&str>) -> Result<usize> {
        self.cancel_pages(run_ids, reason, Cleanup::Skip).await
    }

    async fn cancel_one(
        &self,
        run_id: RunId,
        reason: Option<&str>,
        cleanup: Cleanup,
    ) -> Result<bool> {
        let was_open = self.cancel_pages(&[run_id], reason, cleanup).await? == 1;
        if !was_open {
            self.status(run_id).await?;
        }
        Ok(was_open)
    }

    async fn cancel_pages(
        &self,
        run_ids: &[RunId],
        reason: Option<&str>,
        cleanup: Cleanup,
    ) -> Result<usize> {
        let mut cancelled = 0;
        for page in run_ids.chunks(200) {
            cancelled +=
                past_contention(|| self.store.cancel_all(page.to_vec(), reason, cleanup)).await?;
        }
        Ok(cancelled)
    }

    /// A run's children, as counts for each step that has made any. To list the runs themselves,
    /// filter by their parent.
    pub async fn children(&self, run_id: RunId) -> Result<Vec<crate::model::Children>> {
        self.store.children(run_id).await
    }

    /// Sends a signal. It is kept until a stage awaits it. Says whether it was the first of its
    /// name, which alone counts.
    pub async fn signal(&self, run_id: RunId, name: &str, payload: impl Serialize) -> Result<bool> {
        check_name("a signal's name", name).map_err(Error::invalid_input)?;
        self.store
            .signal(run_id, name, &Json::encode(&payload)?)
            .await
    }

    /// Reopens a finished run, on its own version and under its own id.
    pub async fn redrive(&self, run_id: RunId, from: RedriveFrom) -> Result<()> {
        past_contention(|| self.store.redrive(run_id, &from)).await
    }

    /// Pins open runs to another version of their workflow, in one transaction, if the stored work
    /// of every one fits it. A stage that is running starts again there, at no cost in attempts.
    pub async fn move_runs(
        &self,
        runs: RunSelection,
        to_version: &str,
        dry_run: bool,
    ) -> Result<MoveReport> {
        let (workflow, ids) = match runs {
            RunSelection::Run(run_id) => {
                match self.store.run(run_id, Payloads::Never).await?.summary {
                    run if run.status.is_finished() => {
                        return Err(Error::Conflict(Conflict::RunFinished {
                            run_id,
                            status: run.status,
                        }));
                    }
                    run => (run.workflow, vec![run_id]),
                }
            }
            RunSelection::Version { workflow, version } => {
                let source = self.store.find_definition(&workflow, &version).await?;
                (workflow, self.store.open_run_ids(&source).await?)
            }
        };
        let target = self.store.find_definition(&workflow, to_version).await?;
        let mode = if dry_run {
            MoveMode::DryRun
        } else {
            MoveMode::Move
        };
        self.move_ids(&ids, &target, mode).await
    }

    pub(super) async fn move_ids(
        &self,
        ids: &[RunId],
        target: &Arc<Definition>,
        mode: MoveMode<'_>,
    ) -> Result<MoveReport> {
        // A lock, because a transaction that loses a deadlock is repeated with what the check has
        // learned.
        let check = tokio::sync::Mutex::new(FitCheck::new(target));
        loop {
            let attempt = || async {
                let mut check = check.lock().await;
                self.store.move_runs(ids, target, &mut check, mode).await
            };
            let MoveCheck { fit, refused } = past_contention(attempt).await?;
            let mut check = check.lock().await;
            if check.unread.is_empty() {
                let misfits: Vec<_> = refused
                    .into_iter()
                    .map(|(run_id, reason)| Misfit { run_id, reason })
                    .collect();
                let moved = !matches!(mode, MoveMode::DryRun) && misfits.is_empty();
                return Ok(MoveReport {
                    moved,
                    fit,
                    misfits,
                });
            }
            while let Some(blob) = check.unread.pop() {
                let output = self.blobs.resolve(&Payload::Blob(blob.key.clone())).await?;
                check.add_blob(blob, &output);
            }
        }
    }

    /// Deletes finished runs with all that belongs to them, and says how many. It spares those with
    /// undelivered events, and children that a parent may yet read. `progress` is told how many are gone so far.
    pub async fn purge(&self, purge: &Purge, progress: impl FnMut(u64) + Send) -> Result<u64> {
        if let Some(open) = purge.statuses.iter().find(|status| !status.is_finished()) {
            return Err(Error::invalid_input(format!(
                "{open} runs are open and cannot be purged; cancel them first"
            )));
        }
        let statuses = if purge.statuses.is_empty() {
            &RunStatus::FINISHED
        } else {
            &purge.statuses[..]
        };
        let definitions = self
            .store
            .find_definitions(purge.workflow.as_deref(), None)
            .await?;
        self.purge_definitions(&definitions, statuses, purge.older_than, 2000, progress)
            .await
    }

    pub(crate) async fn purge_definitions(
        &self,
        definitions: &[DefinitionId],
        statuses: &[RunStatus],
        age: Duration,
        page: u32,
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<u64> {
        let mut purged = 0;
        for mut range in self.store.purge_ranges(definitions, statuses, age).await? {
            loop {
                let count = self.store.purge_page(&mut range, page).await?;
                purged += count as u64;
                progress(purged);
                if count < page as usize {
                    break;
                }
            }
        }
        self.blobs.sweep().await?;
        Ok(purged)
    }

    /// Gives new runs of an unowned workflow this version, until a new one is introduced. `None`
    /// lets its hosts decide again.
    pub async fn route(&self, workflow: &str, version: Option<&str>) -> Result<()> {
        self.store.pin_route(workflow, version).await
    }

    /// Makes `pool` (`namespace/name`) the owner of a workflow, or leaves it with none. Returns the
    /// owner that it had.
    pub async fn take_over(&self, workflow: &str, pool: Option<&str>) -> Result<Option<String>> {
        if let Some(pool) =
            pool.filter(|pool| pool.split('/').filter(|part| !part.is_empty()).count() != 2)
        {
            return Err(Error::invalid_input(format!(
                "the pool {pool:?} must be given as NAMESPACE/NAME"
            )));
        }
        self.store.set_owner(workflow, pool).await
    }

    /// Gives dead letters a new retry budget, and says how many.
    pub async fn replay_dead_letters(&self, filter: &EventFilter) -> Result<u64> {
        self.store.release_dead_letters(filter, false).await
    }

    /// Drops dead letters, so that the events behind them are delivered, and says how many.
    /// To drop only one that you have seen, [name it](EventFilter::event).
    pub async fn discard_dead_letters(&self, filter: &EventFilter) -> Result<u64> {
        self.store.release_dead_letters(filter, true).await
    }

    /// Drops every undelivered event of a workflow, and says how many. Later ones are still stored.
    pub async fn discard_all_events(&self, workflow: &str) -> Result<u64> {
        self.store.find_definitions(Some(workflow), None).await?;
        self.store.discard_all_events(workflow).await
    }

    /// Gives up on a workflow's sink: drops its undelivered events, says how many, and stores no
    /// more until a host starts with a sink. Refused while a live host or a pool has the sink.
    pub async fn disable_events(&self, workflow: &str) -> Result<u64> {
        self.store.find_definitions(Some(workflow), None).await?;
        self.store.disable_events(workflow).await
    }
}
