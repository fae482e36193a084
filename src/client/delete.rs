//! Deleting a run, or the runs that a search finds.

use super::{Client, RunFilter};
use crate::model::{RunId, RunStatus};
use crate::store::search::Search;
use crate::{Conflict, Error, Result};

/// How many runs one statement deletes.
const PAGE: usize = 2000;

impl Client {
    /// Deletes a finished run with all that belongs to it, which frees its idempotency key. Its
    /// children stay.
    pub async fn delete(&self, run_id: RunId) -> Result<()> {
        if self
            .store
            .delete_runs(&[run_id], &RunStatus::FINISHED, None)
            .await?
            > 0
        {
            return self.blobs.sweep().await;
        }
        let (run, _) = self.status(run_id).await?;
        let reason = if run.status.is_finished() {
            "its events may not all be delivered yet (see `hostpool events status`), its parent has yet to read it, or its children have yet to end".into()
        } else {
            format!("it is {}; cancel it first", run.status)
        };
        Err(Conflict::NotDeletable { run_id, reason }.into())
    }

    /// Like [`purge`](Self::purge), for the finished runs that match `filter`, whatever its limit.
    pub async fn purge_matching(
        &self,
        filter: &RunFilter,
        progress: impl FnMut(u64) + Send,
    ) -> Result<u64> {
        let search = self.prepare_search(filter, &RunStatus::FINISHED).await?;
        self.purge_search(search, progress).await
    }

    pub(crate) async fn purge_search(
        &self,
        mut search: Search,
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<u64> {
        if let Some(open) = search.statuses.iter().find(|status| !status.is_finished()) {
            return Err(Error::invalid_input(format!(
                "{open} runs are open and cannot be purged; cancel them first"
            )));
        }
        let mut purged = 0;
        loop {
            let ids = self.store.search(&search, PAGE).await?;
            purged += self.delete_found(&search, &ids).await? as u64;
            progress(purged);
            match ids.get(PAGE - 1) {
                Some(last) => search.ids.end = *last,
                None => return Ok(purged),
            }
        }
    }

    /// Deletes those of `ids` that `search` would still find, and says how many.
    pub(crate) async fn delete_found(&self, search: &Search, ids: &[RunId]) -> Result<usize> {
        let cutoff = search.ended.as_ref().map(|ended| ended.end);
        let deleted = self
            .store
            .delete_runs(ids, &search.statuses, cutoff)
            .await?;
        self.blobs.sweep().await?;
        Ok(deleted)
    }
}
