//! Reading runs: one in full, a page of many, and their journals.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use sqlx::{FromRow, query};

use super::Store;
use crate::Result;
use crate::model::job::JobState;
use crate::model::{
    Definition, DefinitionId, Failure, JournalEntry, Json, Payload, RunId, RunStatus, RunSummary,
    StageState, StageStatus, Step, StepKind, Timestamp,
};

/// A statement that selects a [`RunSummary`], and more, for each row `r` of `run`.
macro_rules! summaries {
    ($more:expr, $runs:expr, $rest:expr) => {
        query(concat!(
            "SELECT r.id AS run_id, r.workflow, d.version, r.priority, r.idempotency_key, r.created_at, x.finished_at, x.error,
                    coalesce(x.status, CASE WHEN c.begun OR c.state = 'running' THEN 'RUNNING' ELSE 'PENDING' END) AS status,
                    coalesce(x.cost, c.cost) / 1e9::float8 AS total_cost, coalesce(x.tokens, c.tokens) AS total_tokens,
                    floor(extract(epoch FROM x.finished_at - r.created_at) * 1000)::bigint AS duration",
            $more,
            " FROM (",
            $runs,
            ") r CROSS JOIN LATERAL (SELECT * FROM definition WHERE id = r.definition_id LIMIT 1) d
              LEFT JOIN LATERAL (SELECT * FROM result WHERE run_id = r.id LIMIT 1) x ON true
              LEFT JOIN LATERAL (SELECT * FROM job WHERE run_id = r.id AND branch = 0 LIMIT 1) c ON true ",
            $rest
        ))
    };
}

/// When to read a run's input and output.
#[derive(Clone, Copy)]
pub(crate) enum Payloads {
    Never = 0,
    IfFinished = 1,
    Always = 2,
}

/// A run as it is stored, all from one snapshot.
pub(crate) struct StoredRun {
    pub summary: RunSummary,
    pub definition: Arc<Definition>,
    pub stages: Vec<StageState>,
    /// Its input, and once it has completed the outputs of its last group; if they were asked for.
    pub payloads: Option<(Json, Vec<Payload>)>,
}

#[derive(FromRow)]
struct RunRow {
    #[sqlx(flatten)]
    summary: RunSummary,
    definition_id: DefinitionId,
    input: Option<Json>,
    outputs: Vec<String>,
    outcomes: Json,
    jobs: Json,
    progress: Json,
}

#[derive(Deserialize)]
struct Outcome {
    position: usize,
    attempt: u32,
    status: StageStatus,
    started_at: Option<Timestamp>,
    finished_at: Timestamp,
    worker_id: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct OpenJob {
    position: usize,
    attempt: u32,
    state: JobState,
    started_at: Option<Timestamp>,
    wake_at: Option<Timestamp>,
    awaits: Option<Vec<String>>,
    worker_id: Option<String>,
}

impl Store {
    pub async fn run(&self, run_id: RunId, payloads: Payloads) -> Result<StoredRun> {
        let read = summaries!(
            include_str!("sql/run_read_details.sql"),
            "SELECT * FROM run WHERE id = $1",
            ""
        );
        let row: RunRow = self
            .optional(read.bind(run_id).bind(payloads as i32))
            .await?
            .ok_or_else(|| run_id.not_found())?;
        let definition = self.definition(row.definition_id).await?;
        let stages = stage_states(
            &definition,
            row.summary.status,
            row.outcomes.decode()?,
            row.jobs.decode()?,
            &row.progress.decode()?,
        );
        Ok(StoredRun {
            summary: row.summary,
            definition,
            stages,
            payloads: row.input.map(|input| {
                (
                    input,
                    row.outputs
                        .iter()
                        .map(|text| Payload::from_column(text))
                        .collect(),
                )
            }),
        })
    }

    /// The summaries of those of `ids` that exist, in that order.
    pub async fn run_summaries(&self, ids: &[RunId]) -> Result<Vec<RunSummary>> {
        let read = summaries!(
            "",
            "SELECT run.*, n FROM unnest($1) WITH ORDINALITY AS wanted(id, n), LATERAL (SELECT * FROM run WHERE id = wanted.id LIMIT 1) run",
            "ORDER BY n"
        );
        self.all(read.bind(ids)).await
    }

    /// The ids of a page of runs, newest first.
    pub async fn run_ids(
        &self,
        definitions: &[DefinitionId],
        status: Option<RunStatus>,
        before: Option<RunId>,
        limit: usize,
    ) -> Result<Vec<RunId>> {
        let list = query(include_str!("sql/run_list_ids.sql"))
            .bind(definitions)
            .bind(status);
        let ids = self
            .all(
                list.bind(before.map_or(uuid::Uuid::max(), |id| id.0))
                    .bind(limit as i64),
            )
            .await?;
        Ok(ids.into_iter().map(|(id,)| id).collect())
    }

    /// A page of a run's journal entries of these kinds, oldest first.
    pub async fn journal(
        &self,
        run_id: RunId,
        kinds: &[&str],
        after: i64,
        limit: usize,
    ) -> Result<Vec<JournalEntry>> {
        let read = query(
            "SELECT id, stage_id, attempt, at, entry FROM unnest($2::text[]) AS wanted(kind), LATERAL (
               SELECT * FROM journal WHERE run_id = $1 AND kind = wanted.kind AND id > $3 ORDER BY id LIMIT $4) page
             ORDER BY id LIMIT $4",
        );
        self.all(read.bind(run_id).bind(kinds).bind(after).bind(limit as i64))
            .await
    }

    /// A run's durable steps, in the order in which they began.
    pub async fn steps(&self, run_id: RunId, definition: &Definition) -> Result<Vec<Step>> {
        let read = query(
            "SELECT position, name, kind, started_at, deadline, finished_at FROM step WHERE run_id = $1 ORDER BY started_at",
        );
        let rows: Vec<(i32, String, StepKind, _, _, _)> = self.all(read.bind(run_id)).await?;
        let step = |(position, name, kind, started_at, deadline, finished_at)| {
            let stage_id = definition
                .structure
                .stages
                .get(position as usize)?
                .id
                .clone();
            Some(Step {
                stage_id,
                name,
                kind,
                started_at,
                deadline,
                finished_at,
            })
        };
        Ok(rows.into_iter().filter_map(step).collect())
    }
}

fn stage_states(
    definition: &Definition,
    run: RunStatus,
    outcomes: Vec<Outcome>,
    jobs: Vec<OpenJob>,
    progress: &HashMap<String, String>,
) -> Vec<StageState> {
    let mut outcomes: HashMap<_, _> = outcomes
        .into_iter()
        .map(|outcome| (outcome.position, outcome))
        .collect();
    let mut jobs: HashMap<_, _> = jobs.into_iter().map(|job| (job.position, job)).collect();
    let state = |(position, spec): (usize, &crate::model::StageSpec)| {
        let unreached = StageState {
            stage_id: spec.id.clone(),
            stage_name: spec.name.clone(),
            group: definition.structure.group_of(position) + 1,
            status: if run.is_finished() {
                StageStatus::Skipped
            } else {
                StageStatus::Pending
            },
            attempts: 0,
            worker_id: None,
            started_at: None,
            duration: None,
            error: None,
            wake_at: None,
            awaits: vec![],
            progress: None,
        };
        if let Some(Outcome {
            attempt,
            status,
            started_at,
            finished_at,
            worker_id,
            error,
            ..
        }) = outcomes.remove(&position)
        {
            let duration = started_at.map(|started_at| finished_at.millis_since(started_at));
            let error: Option<Failure> = error.and_then(|error| serde_json::from_str(&error).ok());
            return StageState {
                status,
                attempts: attempt,
                worker_id,
                started_at,
                duration,
                error,
                ..unreached
            };
        }
        let Some(job) = jobs.remove(&position) else {
            return unreached;
        };
        let status = match job.state {
            JobState::Running => StageStatus::Running,
            JobState::Waiting if job.started_at.is_some() => StageStatus::Suspended,
            _ => StageStatus::Pending,
        };
        let progress = progress.get(&spec.id).and_then(|entry| {
            serde_json::from_str::<serde_json::Value>(entry).ok()?["fraction"].as_f64()
        });
        StageState {
            status,
            attempts: job.attempt
                - u32::from(status == StageStatus::Pending && job.started_at.is_none()),
            worker_id: job.worker_id,
            started_at: job.started_at,
            wake_at: job.wake_at,
            awaits: job.awaits.unwrap_or_default(),
            progress,
            ..unreached
        }
    };
    definition
        .structure
        .stages
        .iter()
        .enumerate()
        .map(state)
        .collect()
}
