//! Reading runs: one in full, a page of many, and their journals.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use sqlx::FromRow;

use super::Store;
use crate::Result;
use crate::model::job::JobState;
use crate::model::stage_state::{OpenStage, stage_states};
use crate::model::{
    Definition, DefinitionId, Ending, JournalEntry, Json, Labels, Payload, RunId, RunSummary,
    StageState, Surroundings, WaitingFor,
};

/// When to read a run's input and output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payloads {
    Never,
    IfFinished,
    Always,
}

/// A run as it is stored, all from one snapshot.
pub(crate) struct StoredRun {
    pub summary: RunSummary,
    pub definition: Arc<Definition>,
    pub stages: Vec<StageState>,
    pub has_children: bool,
    /// Its input, and once it has completed the outputs of its last group; if they were asked for.
    pub payloads: Option<(Json, Vec<Payload>)>,
    open: Vec<OpenStage>,
}

/// A summary, and what it takes to complete it.
#[derive(FromRow)]
struct SummaryRow {
    #[sqlx(flatten)]
    summary: RunSummary,
    definition_id: DefinitionId,
    ending: Option<Ending>,
    /// As positions.
    failed_cleanups: Vec<i32>,
}

#[derive(FromRow)]
struct RunRow {
    #[sqlx(flatten)]
    summary: SummaryRow,
    has_children: bool,
    input: Option<Json>,
    outputs: Vec<String>,
    ended: Json,
    open: Json,
    progress: Json,
}

#[derive(Deserialize)]
struct LastProgress {
    fraction: f64,
}

impl Store {
    pub async fn run(&self, run_id: RunId, payloads: Payloads) -> Result<StoredRun> {
        let read = sql_file!("run_read_details", after "run_summarise")
            .bind("ids", [run_id])
            .bind("payloads_if_open", payloads == Payloads::Always)
            .bind("payloads_if_finished", payloads != Payloads::Never);
        let row: RunRow = self
            .optional(read)
            .await?
            .ok_or_else(|| run_id.not_found())?;
        let definition = self.definition(row.summary.definition_id).await?;
        let summary = self.complete_summary(row.summary).await?;
        let open: Vec<OpenStage> = row.open.decode()?;
        let progress: HashMap<String, LastProgress> = row.progress.decode()?;
        let progress = progress
            .into_iter()
            .map(|(stage_id, last)| (stage_id, last.fraction))
            .collect();
        let stages = stage_states(
            &definition.structure,
            summary.status,
            row.ended.decode()?,
            &open,
            &progress,
        );
        let outputs = row.outputs.iter().map(|text| Payload::from_column(text));
        Ok(StoredRun {
            summary,
            definition,
            stages,
            has_children: row.has_children,
            payloads: row.input.map(|input| (input, outputs.collect())),
            open,
        })
    }

    /// What `run` waits for, if it is open and no stage is executing.
    pub async fn waiting_for(&self, run: &StoredRun) -> Result<Option<WaitingFor>> {
        if run.open.is_empty() || run.open.iter().any(|job| job.state == JobState::Running) {
            return Ok(None);
        }
        let read = sql_file!("run_read_surroundings")
            .bind("run", run.summary.run_id)
            .bind("definition", run.definition.id)
            .bind("workflow", &run.summary.workflow);
        let (surroundings,): (sqlx::types::Json<Surroundings>,) = self.one(read).await?;
        Ok(WaitingFor::find(&run.definition, &run.open, &surroundings))
    }

    /// The summaries of those of `ids` that exist, in that order.
    pub async fn run_summaries(&self, ids: &[RunId]) -> Result<Vec<RunSummary>> {
        let read = sql_file!("run_read_summaries", after "run_summarise").bind("ids", ids);
        let mut summaries = Vec::with_capacity(ids.len());
        for row in self.all(read).await? {
            summaries.push(self.complete_summary(row).await?);
        }
        Ok(summaries)
    }

    async fn complete_summary(&self, mut row: SummaryRow) -> Result<RunSummary> {
        let mut summary = row.summary;
        summary.ending_as = row.ending.map(|ending| ending.status);
        row.failed_cleanups.sort_unstable();
        for position in row.failed_cleanups {
            let definition = self.definition(row.definition_id).await?;
            let stage = &definition.structure.stages[position as usize];
            summary.failed_cleanups.push(stage.id.clone());
        }
        Ok(summary)
    }

    /// Those of `ids` whose clean-ups are under way.
    #[cfg(feature = "cli")]
    pub async fn cleaning_up(&self, ids: &[RunId]) -> Result<Vec<RunId>> {
        let list = sql!(
            "SELECT id FROM unnest($ids) AS wanted(id)
             WHERE (SELECT ending IS NOT NULL FROM job WHERE run_id = wanted.id AND branch = 0)"
        );
        let found = self.all(list.bind("ids", ids)).await?;
        Ok(found.into_iter().map(|(id,)| id).collect())
    }

    pub async fn run_labels(&self, run_id: RunId) -> Result<Labels> {
        let read = sql!("SELECT coalesce(labels, '{}')::text FROM run WHERE id = $run");
        let labels: Option<(Json,)> = self.optional(read.bind("run", run_id)).await?;
        labels.ok_or_else(|| run_id.not_found())?.0.decode()
    }

    /// A page of a run's journal entries of these kinds, oldest first.
    pub async fn journal(
        &self,
        run_id: RunId,
        kinds: &[&str],
        after: i64,
        limit: usize,
    ) -> Result<Vec<JournalEntry>> {
        let read = sql_file!("journal_read_page")
            .bind("run", run_id)
            .bind("kinds", kinds)
            .bind("after", after)
            .bind("limit", limit as i64);
        self.all(read).await
    }
}
