//! Recording a batch of hosts' reports.

use std::collections::HashSet;

use super::{Store, arrivals::Expected, lock::BranchRange};
use crate::Result;
use crate::model::RevisionId;
use crate::model::report::{ClaimState, Report};
use crate::model::transition::OpenRun;

/// What a batch of reports came to.
pub(crate) struct Committed {
    /// One for each report, in order.
    pub claims: Vec<ClaimState>,
    /// The runs as they were written.
    pub runs: Vec<OpenRun>,
    pub has_events: bool,
}

impl Store {
    /// Records `reports` in one transaction: a single statement, unless one needs its run's lock.
    pub async fn commit(
        &self,
        reports: &[&Report],
        revision: Option<RevisionId>,
    ) -> Result<Committed> {
        // A host that has lost a claim and won the same job again reports on one run twice. The
        // single statement tells only which runs it refused, so it would write the rows of both.
        let run_ids: HashSet<_> = reports.iter().map(|report| report.job.run_id).collect();
        if run_ids.len() < reports.len() || reports.iter().any(|report| report.needs_lock()) {
            self.commit_locked(reports, revision).await
        } else {
            self.commit_fenced(reports, revision).await
        }
    }

    /// Records `reports` against their runs as the host knows them, where the fence shows that to
    /// be so.
    async fn commit_fenced(
        &self,
        reports: &[&Report],
        revision: Option<RevisionId>,
    ) -> Result<Committed> {
        let mut session = self.session().await?;
        let now = self.now();
        let mut runs = Vec::with_capacity(reports.len());
        let mut claims = Vec::with_capacity(reports.len());
        for report in reports {
            let definition = session.definition(report.job.definition_id).await?;
            let mut run = OpenRun::new(definition, report.job.clone(), report.run.clone(), now);
            run.change.fence = report.job.fence();
            claims.push(run.report(report));
            runs.push(run);
        }
        let applied = session.apply(&runs, revision).await?;
        session.commit().await?;
        for (report, claim) in reports.iter().zip(&mut claims) {
            if applied.refused.contains(&report.job.run_id) {
                *claim = ClaimState::Lost;
            }
        }
        runs.retain(|run| !applied.refused.contains(&run.cursor.run_id));
        Ok(Committed {
            claims,
            runs,
            has_events: applied.has_events,
        })
    }

    /// Records `reports` against their runs as they are now, under their locks.
    async fn commit_locked(
        &self,
        reports: &[&Report],
        revision: Option<RevisionId>,
    ) -> Result<Committed> {
        let mut run_ids = vec![];
        let mut branches = vec![];
        let mut awaiting = vec![];
        for report in reports {
            let run_id = report.job.run_id;
            run_ids.push(run_id);
            branches.push(BranchRange {
                run_id,
                numbers: report.job.branch..=report.job.branch,
            });
            awaiting.extend(report.awaits().iter().map(|awaited| Expected {
                run_id,
                position: report.job.position,
                awaited,
            }));
        }
        let mut tx = self.transaction().await?;
        let mut runs = tx.lock_runs(run_ids).await?;
        tx.read_branches(&mut runs, branches).await?;
        for (expected, arrival) in awaiting.iter().zip(tx.arrivals(&awaiting).await?) {
            if let (Some(run), Some(_)) = (runs.get_mut(&expected.run_id), arrival) {
                run.arrived
                    .push((expected.position, expected.awaited.clone()));
            }
        }

        let mut claims = Vec::with_capacity(reports.len());
        for report in reports {
            let run = runs.get_mut(&report.job.run_id);
            claims.push(run.map_or(ClaimState::Lost, |run| run.report(report)));
        }
        let runs: Vec<_> = runs.into_values().collect();
        let has_events = tx.apply(&runs, revision).await?.has_events;
        tx.commit().await?;
        Ok(Committed {
            claims,
            runs,
            has_events,
        })
    }
}
