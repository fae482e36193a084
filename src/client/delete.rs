//! Deleting a run, or the runs that a search finds.

use super::{Client, RunFilter};
use crate::model::{RunId, RunStatus};
use crate::store::search::Search;
use crate::{Conflict, Error, Result};

/// How many runs one statement deletes.
const PAGE: usize = 2000;

/// What became of the runs that a purge found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Purged {
    pub deleted: u64,
    /// Those that are still needed.
    pub spared: u64,
}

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
        let family = self.store.family_need(run_id).await?;
        let reason = match run.parent_run_id {
            _ if run.ending_as.is_some() => "it is cleaning up; wait for its end".into(),
            _ if !run.status.is_finished() => format!("it is {}; cancel it first", run.status),
            _ if family.by_children => "its children have yet to end".into(),
            Some(parent) if family.by_anyone => format!(
                "its parent {parent} has yet to read it, or would in a redrive; delete the parent first"
            ),
            _ => "its events may not all be delivered yet (see `hostpool events status`)".into(),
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
        Ok(self.purge_search(search, progress).await?.deleted)
    }

    pub(crate) async fn purge_search(
        &self,
        mut search: Search,
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<Purged> {
        if let Some(open) = search.statuses.iter().find(|status| !status.is_finished()) {
            return Err(Error::invalid_input(format!(
                "{open} runs are open and cannot be purged; cancel them first"
            )));
        }
        let mut purged = Purged::default();
        let mut unfinished = vec![];
        loop {
            let ids = self.store.search(&search, PAGE).await?;
            let deleted = self.delete_found(&search, &ids).await?;
            purged.deleted += deleted as u64;
            purged.spared += (ids.len() - deleted) as u64;
            progress(purged.deleted);
            let last = ids.get(PAGE - 1).copied();
            if deleted < ids.len() {
                unfinished.push(ids);
            }
            match last {
                Some(last) => search.ids.end = last,
                None => break,
            }
        }
        // A child may have been spared for its parent, which is older and so came on a later page.
        for ids in unfinished.iter().rev() {
            let deleted = self.delete_found(&search, ids).await? as u64;
            purged.deleted += deleted;
            purged.spared -= deleted;
            progress(purged.deleted);
        }
        Ok(purged)
    }

    /// Deletes those of `ids` that `search` would still find, and says how many.
    pub(crate) async fn delete_found(&self, search: &Search, ids: &[RunId]) -> Result<usize> {
        let cutoff = search.ended.as_ref().map(|ended| ended.end);
        let mut deleted = 0;
        // Each round frees the children of the parents that it deletes.
        while deleted < ids.len() {
            match self
                .store
                .delete_runs(ids, &search.statuses, cutoff)
                .await?
            {
                0 => break,
                more => deleted += more,
            }
        }
        self.blobs.sweep().await?;
        Ok(deleted)
    }
}
