//! Tends children: counts their ends, wakes their parents, and gives them their turns.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::{follow_up::follow_up, state::HostState};

/// While children end that nothing yet waits for, their news gathers for this long.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Handle {
    wake: Notify,
}

impl Handle {
    /// Tells the loop that there may be news of children.
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

/// After a failure the next peek wakes it again.
pub(super) async fn run(state: Arc<HostState>) {
    loop {
        state.children.wake.notified().await;
        tend(&state).await;
    }
}

/// Acts on all the news that there is.
async fn tend(state: &HostState) {
    loop {
        match state.store().tend_page(None).await {
            Ok(Some(tended)) => {
                follow_up(state, &tended.runs);
                if tended.only_counted {
                    tokio::time::sleep(LINGER).await;
                }
            }
            Ok(None) => return,
            Err(error) => return state.log_failure("tend children", &error),
        }
    }
}
