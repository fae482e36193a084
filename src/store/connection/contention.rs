//! Trying again after a deadlock or a lock timeout.

use std::time::Duration;

use crate::Result;
use crate::model::Backoff;

/// Repeats a transaction that needs many locks, and so may lose out to running hosts. The loser
/// is rolled back whole.
pub(crate) async fn past_contention<T, F: Future<Output = Result<T>>>(
    transaction: impl Fn() -> F,
) -> Result<T> {
    const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(1));
    for tries in 1..10 {
        match transaction().await {
            Err(error) if error.is_contention() => tokio::time::sleep(PAUSES.after(tries)).await,
            answer => return answer,
        }
    }
    transaction().await
}
