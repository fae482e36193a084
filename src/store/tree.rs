//! Reading a little of a run's children, however many it has.

use sqlx::FromRow;

use super::Store;
use crate::Result;
use crate::model::{Children, RunId};

/// A step that has children, and a few of them.
#[derive(FromRow)]
pub(crate) struct NotableStep {
    #[sqlx(flatten)]
    pub children: Children,
    /// In the order of their items.
    pub run_ids: Vec<RunId>,
    /// Those of `run_ids` that have children themselves.
    pub parents: Vec<RunId>,
    /// How many of the run's steps have children.
    #[sqlx(try_from = "i64")]
    pub steps: usize,
}

impl Store {
    /// Up to `steps` of a run's steps, oldest first, with up to `runs` children each.
    pub async fn notable_children(
        &self,
        run_id: RunId,
        steps: u32,
        runs: u32,
    ) -> Result<Vec<NotableStep>> {
        let list = sql_file!("child_list_notable")
            .bind("run", run_id)
            .bind("steps", i64::from(steps))
            .bind("runs", i64::from(runs));
        self.all(list).await
    }
}
