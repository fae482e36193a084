//! Redriving the runs that failed on a revision which was rolled back.

use std::collections::HashSet;

use super::Client;
use super::control::Misfit;
use crate::model::{RedriveFrom, RunId};
use crate::store::{moves::MoveMode, runs::Payloads};
use crate::{Conflict, Result};

impl Client {
    /// Reopens a finished run on the version that new runs of its workflow get, if it fits that.
    pub(crate) async fn redrive_on_route(&self, run_id: RunId, from: &RedriveFrom) -> Result<()> {
        let run = self.store.run(run_id, Payloads::Never).await?.summary;
        let refusal = |reason| Conflict::NotRedrivable { run_id, reason };
        let route = self.store.route_of(&run.workflow).await?;
        let route = route.ok_or_else(|| refusal("its workflow has no route".into()))?;
        let target = self.store.definition(route).await?;
        let version = &target.pair.version;
        if *version == run.version || !run.status.is_finished() {
            return self.store.redrive(run_id, from).await;
        }
        let report = self
            .move_ids(&[run_id], &target, MoveMode::Redrive(from))
            .await?;
        match report.misfits.first() {
            Some(Misfit { reason, .. }) => {
                Err(refusal(format!("it does not fit version {version}: {reason}")).into())
            }
            None => Ok(()),
        }
    }

    /// Keeps the runs that failed on a worker whose name begins with `prefix`, or whose descendant
    /// among them did.
    pub(crate) async fn keep_failed_on(&self, ids: &mut Vec<RunId>, prefix: &str) -> Result<()> {
        let mut found = HashSet::new();
        for page in ids.chunks(2000) {
            found.extend(self.store.failed_on(page, prefix).await?);
        }
        ids.retain(|id| found.contains(id));
        Ok(())
    }
}
