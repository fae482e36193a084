//! Finding runs.

use super::{Client, RunFilter};
use crate::model::{RunId, RunStatus, RunSummary, Timestamp, check_labels};
use crate::store::search::Search;
use crate::{Conflict, Error, Missing, Result};

/// The start of the year 10000, by which every run has ended.
const END_OF_TIME_MICROS: i64 = 253_402_300_800_000_000;

impl Client {
    /// The runs that match, newest first.
    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.store
            .run_summaries(&self.list_ids(filter).await?)
            .await
    }

    /// The ids of the runs that [`list`](Self::list) would give, as for
    /// [`cancel_all`](Self::cancel_all).
    pub async fn list_ids(&self, filter: &RunFilter) -> Result<Vec<RunId>> {
        let search = self.prepare_search(filter, &[]).await?;
        self.store.search(&search, filter.limit).await
    }

    /// The run with an idempotency key. Each workflow has keys of its own, so `workflow` is needed
    /// if several have this one.
    pub async fn find_by_key(&self, key: &str, workflow: Option<&str>) -> Result<RunId> {
        let mut filter = RunFilter::new().key(key);
        filter.workflow = workflow.map(str::to_owned);
        let key = key.to_owned();
        match &self.list(&filter).await?[..] {
            [run] => Ok(run.run_id),
            [] => Err(Missing::Key {
                key,
                workflow: filter.workflow,
            }
            .into()),
            runs => {
                let mut workflows: Vec<_> = runs.iter().map(|run| run.workflow.clone()).collect();
                workflows.sort();
                Err(Conflict::AmbiguousKey { key, workflows }.into())
            }
        }
    }

    /// `filter` as the store takes it. If it has no status, the runs have one of `statuses`, or any.
    pub(crate) async fn prepare_search(
        &self,
        filter: &RunFilter,
        statuses: &[RunStatus],
    ) -> Result<Search> {
        let RunFilter {
            workflow,
            version,
            status,
            key,
            labels,
            error_code,
            parent,
            has_failed_cleanup,
            since,
            until,
            ended_since,
            ended_until,
            before,
            limit: _,
        } = filter.clone();
        check_labels(&labels).map_err(Error::invalid_input)?;
        let definitions = self
            .store
            .find_definitions(workflow.as_deref(), version.as_deref());
        // A run ends after it was created.
        let created_until = [until, ended_until].into_iter().flatten().min();
        let ended = ended_since.or(ended_until).map(|_| {
            let from = ended_since.max(since).unwrap_or(Timestamp::from_micros(0));
            from..ended_until.unwrap_or(Timestamp::from_micros(END_OF_TIME_MICROS))
        });
        let first_id = since.map_or(RunId::LOWEST, RunId::lowest_at);
        let end_id = created_until.map_or(RunId::HIGHEST, RunId::lowest_at);
        let mut statuses = status.map_or(statuses.to_vec(), |status| vec![status]);
        // One that is given twice would find its runs twice.
        statuses.sort_by_key(|status| *status as u8);
        statuses.dedup();
        Ok(Search {
            definitions: definitions.await?,
            is_by_definition: workflow.is_some() || version.is_some(),
            statuses,
            key,
            labels,
            error_code,
            parent,
            has_failed_cleanup,
            ids: first_id..end_id.min(before.unwrap_or(RunId::HIGHEST)),
            ended,
        })
    }
}
