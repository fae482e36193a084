//! A cancellation that says what came of it, for the CLI, the API and the console.

use super::Client;
use crate::Result;
use crate::model::RunId;

/// What became of the runs that were to be cancelled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cancellation {
    /// How many it changed.
    pub cancelled: usize,
    /// How many are still open, because their clean-ups run.
    pub cleaning_up: usize,
}

impl Client {
    pub(crate) async fn cancel_and_report(
        &self,
        ids: &[RunId],
        reason: Option<&str>,
        force: bool,
    ) -> Result<Cancellation> {
        if force {
            return Ok(Cancellation {
                cancelled: self.force_cancel_all(ids, reason).await?,
                cleaning_up: 0,
            });
        }
        // A run that is cleaning up keeps the end that it has, so it must not count as cancelled.
        let ending = self.store.cleaning_up(ids).await?;
        let mut others = ids.to_vec();
        others.retain(|id| !ending.contains(id));
        Ok(Cancellation {
            cancelled: self.cancel_all(&others, reason).await?,
            cleaning_up: self.store.cleaning_up(ids).await?.len(),
        })
    }
}
