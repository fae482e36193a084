//! Holding runs back, and admitting them under their workflow's limit.
//!
//! The rule is in the database's functions `run_limit` and `free_places`, which creating and
//! redriving ask too. A claim takes no job of a limited workflow's run that was not admitted.

use super::Store;
use super::jobs::{RunLimit, Scope};
use crate::Result;

impl Store {
    /// Admits a page of the runs of `workflow`, as far as its limit allows, and says how many.
    pub async fn admit(&self, scope: &Scope, workflow: &str, page: u32) -> Result<usize> {
        let mut tx = self.transaction().await?;
        // A statement of its own, so that the count sees every admission before this one.
        let lock = sql!(
            "SELECT pg_advisory_xact_lock('workflow'::regclass::oid::int, hashtext($workflow))"
        );
        tx.execute(lock.bind("workflow", workflow)).await?;
        let admit = sql_file!("run_admit_within_limit", after "queue_list_allowed")
            .within(scope)
            .bind("workflow", workflow)
            .bind("page", i64::from(page));
        let admitted = tx.all::<()>(admit).await?.len();
        tx.commit().await?;
        Ok(admitted)
    }

    /// Holds back a page of the runs that were ready before `workflow` had its limit, so that
    /// claims need not walk past them. Says how many.
    pub async fn hold_unadmitted(&self, workflow: &str, page: u32) -> Result<usize> {
        let hold = sql_file!("run_hold_if_unadmitted")
            .bind("workflow", workflow)
            .bind("page", i64::from(page));
        Ok(self.all::<()>(hold).await?.len())
    }

    /// Takes their places from the last of the runs that were admitted under a higher limit.
    pub async fn withdraw_places_past(&self, limit: &RunLimit) -> Result<()> {
        let withdraw = sql_file!("run_withdraw_places")
            .bind("workflow", &limit.workflow)
            .bind("places", i64::from(limit.runs));
        self.execute(withdraw).await
    }
}
