//! What can happen to an open run: a host's report, a lost lease, a cancellation, a signal.

use std::collections::HashSet;

use sqlx::query;
use uuid::Uuid;

use super::{Notice, Session, Store, apply::LockedRuns};
use crate::model::job::{CURSOR, Outcome, Report, Verdict};
use crate::model::transition::OpenRun;
use crate::model::{Failure, Json, RunId, RunStatus};
use crate::{Error, Result};

/// What a batch of reports came to.
pub(crate) struct Committed {
    /// One for each report, in order.
    pub verdicts: Vec<Verdict>,
    /// The runs as they were written.
    pub runs: Vec<OpenRun>,
    pub has_events: bool,
}

impl Store {
    /// Records `reports` in one transaction: a single statement, unless one of them needs its run's lock.
    pub async fn commit(&self, reports: &[&Report]) -> Result<Committed> {
        // A host that has lost a claim and won the same job again reports on one run twice. The single statement
        // tells only which runs it refused, so it would write the stale report's rows along with the valid one's.
        let mut seen = HashSet::with_capacity(reports.len());
        if reports
            .iter()
            .any(|report| report.needs_lock() || !seen.insert(report.job.run_id))
        {
            return self.commit_locked(reports).await;
        }
        let mut session = self.session().await?;
        let now = self.now();
        let (mut runs, mut verdicts) = (
            Vec::with_capacity(reports.len()),
            Vec::with_capacity(reports.len()),
        );
        for report in reports {
            let definition = session.definition(report.job.definition_id).await?;
            let mut run = OpenRun::new(definition, report.job.clone(), report.run_created_at, now);
            run.change.fence = report.job.fence();
            verdicts.push(run.report(report));
            runs.push(run);
        }
        let applied = session.apply(&runs).await?;
        session.commit().await?;
        if !applied.refused.is_empty() {
            let refused = reports
                .iter()
                .zip(&mut verdicts)
                .filter(|(report, _)| applied.refused.contains(&report.job.run_id));
            refused.for_each(|(_, verdict)| *verdict = Verdict::Lost);
            runs.retain(|run| !applied.refused.contains(&run.cursor.run_id));
        }
        Ok(Committed {
            verdicts,
            runs,
            has_events: applied.has_events,
        })
    }

    /// Records `reports` against their runs as they are now, under their locks.
    async fn commit_locked(&self, reports: &[&Report]) -> Result<Committed> {
        let mut tx = self.transaction().await?;
        let mut runs = tx
            .lock_runs(reports.iter().map(|report| report.job.run_id))
            .await?;
        tx.read_branches(
            &mut runs,
            reports
                .iter()
                .map(|Report { job, .. }| (job.run_id, job.branch..=job.branch))
                .collect(),
        )
        .await?;
        let awaiting = reports
            .iter()
            .filter(|report| matches!(&report.outcome, Some(Outcome::Suspended { awaits, .. }) if !awaits.is_empty()));
        tx.read_signals(
            &mut runs,
            awaiting.map(|report| report.job.run_id).collect(),
        )
        .await?;
        let verdicts = reports.iter().map(|report| {
            runs.get_mut(&report.job.run_id)
                .map_or(Verdict::Lost, |run| run.report(report))
        });
        let verdicts = verdicts.collect();
        let runs: Vec<_> = runs.into_values().collect();
        let has_events = tx.apply(&runs).await?.has_events;
        tx.commit().await?;
        Ok(Committed {
            verdicts,
            runs,
            has_events,
        })
    }

    /// Ends those of the claims on `jobs` that are past a deadline, and returns the runs that this changed.
    pub async fn reap(&self, jobs: &[(RunId, i32)]) -> Result<Vec<OpenRun>> {
        let (mut pages, mut reaped) = (vec![jobs], vec![]);
        while let Some(page) = pages.pop() {
            match (self.reap_together(page).await, page) {
                (Ok(runs), _) => reaped.extend(runs),
                (Err(error), _) if error.is_transient() => return Err(error),
                (Err(error), [(run_id, _)]) => {
                    tracing::error!(run = %run_id, %error, "could not reap a lease")
                }
                // One damaged run must not keep the others' leases from ending.
                (Err(_), _) => pages.extend(page.chunks(1)),
            }
        }
        Ok(reaped)
    }

    async fn reap_together(&self, jobs: &[(RunId, i32)]) -> Result<Vec<OpenRun>> {
        let (tx, mut runs) = self
            .lock_whole(jobs.iter().map(|(id, _)| *id).collect())
            .await?;
        let reaped: Vec<_> = jobs
            .iter()
            .filter(|(id, branch)| runs.get_mut(id).is_some_and(|run| run.reap(*branch)))
            .collect();
        runs.retain(|id, _| reaped.iter().any(|(reaped, _)| reaped == id));
        self.finish(tx, runs).await
    }

    /// Fails those of `ids` that still wait for branches that do not exist.
    pub async fn fail_stuck(&self, ids: Vec<RunId>) -> Result<Vec<OpenRun>> {
        let (tx, mut runs) = self.lock_whole(ids).await?;
        runs.retain(|_, run| run.cursor.open_branches > 0 && run.branches.is_empty());
        for run in runs.values_mut() {
            let failure = Failure::new(
                Failure::STUCK_RUN_REAPED,
                "it had no job, lease, timer or awaited signal left",
            );
            run.abandon(RunStatus::Failed, failure, Some(CURSOR));
        }
        self.finish(tx, runs).await
    }

    /// Reaps the leases of a host that is known to have ended, and frees its claims on the outbox. Says how many leases.
    pub async fn release_host(&self, host_id: Uuid) -> Result<usize> {
        let expired: Vec<(RunId, i32)> = self
            .all(query(include_str!("sql/host_expire_claims.sql")).bind(host_id))
            .await?;
        if !expired.is_empty() {
            self.reap(&expired).await?;
        }
        self.notify(Notice::Fleet);
        Ok(expired.len())
    }

    #[cfg(feature = "cli")]
    pub async fn release_all_hosts(&self) -> Result<()> {
        let unended = query(
            "SELECT id FROM host WHERE NOT stopped UNION SELECT host_id FROM job WHERE state = 'running'",
        );
        for (host_id,) in self.all(unended).await? {
            self.release_host(host_id).await?;
        }
        Ok(())
    }

    /// Cancels a run. Says whether it was open.
    pub async fn cancel(&self, run_id: RunId, reason: Option<&str>) -> Result<bool> {
        Ok(self.cancel_all(vec![run_id], reason).await? == 1)
    }

    /// Cancels runs, and says how many were open.
    pub async fn cancel_all(&self, ids: Vec<RunId>, reason: Option<&str>) -> Result<usize> {
        let (tx, mut runs) = self.lock_whole(ids).await?;
        for run in runs.values_mut() {
            run.abandon(
                RunStatus::Cancelled,
                Failure::new(
                    Failure::CANCELLED,
                    reason.unwrap_or("the run was cancelled"),
                ),
                None,
            );
        }
        Ok(self.finish(tx, runs).await?.len())
    }

    /// Keeps a signal for a run and wakes what awaits it. Says whether it was the first of its name.
    pub async fn signal(&self, run_id: RunId, name: &str, payload: &Json) -> Result<bool> {
        let (mut tx, mut runs) = self.lock_whole(vec![run_id]).await?;
        if let Some(Err(unawaited)) = runs
            .get(&run_id)
            .map(|run| run.definition.check_signal(name))
        {
            return tx.commit().await.and(Err(Error::invalid_input(unawaited)));
        }
        let keep = query(
            "WITH kept AS (INSERT INTO signal (run_id, name, payload) SELECT $1, $2, $3 WHERE $4 ON CONFLICT DO NOTHING)
             SELECT EXISTS (SELECT FROM signal WHERE run_id = $1 AND name = $2), (SELECT status FROM result WHERE run_id = $1)",
        );
        let (repeated, status): (bool, Option<RunStatus>) = tx
            .one(
                keep.bind(run_id)
                    .bind(name)
                    .bind(payload.as_str())
                    .bind(!runs.is_empty()),
            )
            .await?;
        if let Some(run) = runs.get_mut(&run_id).filter(|_| !repeated) {
            run.signal(name, payload);
            return self.finish(tx, runs).await.map(|_| true);
        }
        tx.commit().await?;
        match status {
            // A sender that retries must get the same answer, even if its signal has since ended the run.
            _ if repeated => Ok(false),
            Some(status) => Err(Error::Conflict(crate::Conflict::RunFinished {
                run_id,
                status,
            })),
            None => Err(run_id.not_found()),
        }
    }

    /// Begins a transaction that has the open runs among `ids` locked, with all their branches.
    pub(super) async fn lock_whole(&self, ids: Vec<RunId>) -> Result<(Session, LockedRuns)> {
        let mut tx = self.transaction().await?;
        let mut runs = tx.lock_runs(ids).await?;
        tx.read_all_branches(&mut runs).await?;
        Ok((tx, runs))
    }

    /// Writes and commits changes that no host reported, and tells the hosts.
    pub(super) async fn finish(&self, mut tx: Session, runs: LockedRuns) -> Result<Vec<OpenRun>> {
        let runs: Vec<_> = runs.into_values().collect();
        for page in runs.chunks(1000) {
            tx.apply(page).await?;
        }
        tx.commit().await?;
        let mut notices = HashSet::new();
        for run in &runs {
            let workflow = &run.definition.pair.workflow;
            notices.insert(Notice::Work(workflow.clone()));
            notices.extend(
                run.change
                    .ends_claims
                    .then(|| Notice::Revoked(workflow.clone())),
            );
            notices.extend(
                run.change
                    .end
                    .is_some()
                    .then(|| Notice::Finished(workflow.clone())),
            );
        }
        notices.into_iter().for_each(|notice| self.notify(notice));
        Ok(runs)
    }
}
