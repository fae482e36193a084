//! Ending claims and runs from outside their hosts: lost leases, stuck runs, cancellations.

use std::collections::HashSet;

use uuid::Uuid;

use super::{Notice, Store};
use crate::Result;
use crate::model::transition::OpenRun;
use crate::model::{Cleanup, RevisionId, RunId};

/// Names a job.
#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub(crate) struct JobKey {
    pub run_id: RunId,
    pub branch: i32,
}

impl Store {
    /// Ends those of the claims on `jobs` that are past a deadline, and returns the runs that this
    /// changed. The runs that fail by it count for `revision`.
    pub async fn reap(
        &self,
        jobs: &[JobKey],
        revision: Option<RevisionId>,
    ) -> Result<Vec<OpenRun>> {
        let mut pages = vec![jobs];
        let mut reaped = vec![];
        while let Some(page) = pages.pop() {
            match (self.reap_together(page, revision).await, page) {
                (Ok(runs), _) => reaped.extend(runs),
                (Err(error), _) if error.is_transient() => return Err(error),
                (Err(error), [job]) => {
                    tracing::error!(run = %job.run_id, %error, "could not reap a lease")
                }
                // One damaged run must not keep the others' leases from ending.
                (Err(_), _) => pages.extend(page.chunks(1)),
            }
        }
        Ok(reaped)
    }

    async fn reap_together(
        &self,
        jobs: &[JobKey],
        revision: Option<RevisionId>,
    ) -> Result<Vec<OpenRun>> {
        let (tx, mut runs) = self
            .lock_whole(jobs.iter().map(|job| job.run_id).collect())
            .await?;
        let mut changed = HashSet::new();
        for job in jobs {
            if runs
                .get_mut(&job.run_id)
                .is_some_and(|run| run.reap(job.branch))
            {
                changed.insert(job.run_id);
            }
        }
        runs.retain(|id, _| changed.contains(id));
        self.finish(tx, runs, revision).await
    }

    /// Fails those of `ids` that still wait for branches that do not exist.
    pub async fn fail_stuck(
        &self,
        ids: Vec<RunId>,
        revision: Option<RevisionId>,
    ) -> Result<Vec<OpenRun>> {
        let (tx, mut runs) = self.lock_whole(ids).await?;
        runs.retain(|_, run| run.fail_if_stuck());
        self.finish(tx, runs, revision).await
    }

    /// Reaps the leases of a host that is known to have ended, and frees its claims on the outbox.
    /// Says how many leases.
    pub async fn release_host(&self, host_id: Uuid) -> Result<usize> {
        let expire = sql_file!("host_expire_claims").bind("host", host_id);
        let expired: Vec<JobKey> = self.all(expire).await?;
        if !expired.is_empty() {
            self.reap(&expired, None).await?;
        }
        self.notify(Notice::Fleet);
        Ok(expired.len())
    }

    #[cfg(feature = "cli")]
    pub async fn release_all_hosts(&self) -> Result<()> {
        let unended = sql!(
            "SELECT id FROM host WHERE NOT stopped
             UNION SELECT host_id FROM job WHERE state = 'running'"
        );
        for (host_id,) in self.all(unended).await? {
            self.release_host(host_id).await?;
        }
        Ok(())
    }

    /// Cancels runs and their descendants, and says how many of those runs were open.
    pub async fn cancel_all(
        &self,
        ids: Vec<RunId>,
        reason: Option<&str>,
        cleanup: Cleanup,
    ) -> Result<usize> {
        let (tx, mut runs) = self.lock_whole(ids).await?;
        for run in runs.values_mut() {
            run.cancel(reason, cleanup);
        }
        let runs = self.finish(tx, runs, None).await?;
        let parents = runs.iter().filter(|run| run.cursor.has_children);
        // The cancellation stands, and any host or operator takes up what is left of this.
        if let Err(error) = self
            .tend_descendants(parents.map(|run| run.cursor.run_id).collect())
            .await
        {
            tracing::warn!(%error, "left the cancellation of children to the hosts");
        }
        Ok(runs.len())
    }
}
