//! Keeps a claim on the outbox for as long as a round needs it, so that it can be short.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::host::state::HostState;
use crate::model::HostOptions;
use crate::store::outbox::OutboxClaim;

/// A job's lease is minutes by default, which is too long for events to wait for a dead host.
const LONGEST: Duration = Duration::from_secs(30);

/// The time for which a claim is good.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub length: Duration,
    /// Taken before the database is asked, so that the host gives up before another can begin.
    start: Instant,
}

impl Lease {
    pub fn starting_now(options: &HostOptions) -> Self {
        Self {
            length: options.stale_lease_threshold().min(LONGEST),
            start: Instant::now(),
        }
    }

    /// Returns once another host may have the claim. Most rounds end before the first renewal.
    pub async fn renew_until_lost(mut self, state: &HostState, claim: &OutboxClaim) {
        loop {
            let renew = async {
                sleep(self.length / 4).await;
                let asked_at = Instant::now();
                let answer = state.store().renew_outbox_claim(claim, self.length).await;
                (asked_at, answer)
            };
            match timeout_at(self.start + self.length, renew).await {
                Ok((asked_at, Ok(true))) => self.start = asked_at,
                Ok((_, Err(error))) => state.log_failure("renew its claim on events", &error),
                Ok((_, Ok(false))) | Err(_) => break,
            }
        }
        tracing::warn!(
            worker = &*state.setup.worker_id,
            "broke off a delivery of events, because its claim on them had ended"
        );
    }
}

/// The result of `work`, unless `lost` comes first. Then `work` is dropped where it stands.
pub(super) async fn unless_lost<T>(
    lost: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        () = lost => None,
        result = work => Some(result),
    }
}
