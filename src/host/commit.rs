//! Writes the slots' reports: whatever is ready now, in one transaction.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::{follow_up::follow_up, lifecycle::Loops, state::HostState};
use crate::Result;
use crate::model::Backoff;
use crate::model::report::{ClaimState, Report};
use crate::store::Committed;

/// The most reports in one statement, and about the most bytes.
const MAX_BATCH: usize = 512;
const BATCH_BYTES: usize = 2 << 20;
const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(20), Duration::from_secs(1));
/// The stages of one run would only wait for each other's lock, so a second batch of locked
/// reports starts only if the first is held up for this long.
const LOCKED_HEAD_START: Duration = Duration::from_millis(10);

struct Pending {
    report: Report,
    reply: oneshot::Sender<Result<ClaimState>>,
}

type Inbox = mpsc::UnboundedReceiver<Pending>;

/// The slots' end of the inboxes.
#[derive(Clone)]
pub(super) struct Committer {
    fenced: mpsc::UnboundedSender<Pending>,
    /// For reports that need their run's lock, so that the others never wait behind a transaction.
    locked: mpsc::UnboundedSender<Pending>,
}

impl Committer {
    /// Waits out any outage. An error means that this report can never be written.
    pub async fn commit(&self, report: Report) -> Result<ClaimState> {
        let (reply, answer) = oneshot::channel();
        let inbox = if report.needs_lock() {
            &self.locked
        } else {
            &self.fenced
        };
        let _ = inbox.send(Pending { report, reply });
        // No answer means that the host has stopped.
        answer.await.unwrap_or(Ok(ClaimState::Lost))
    }
}

pub(super) fn start(state: &Arc<HostState>, loops: &mut Loops) -> Committer {
    let mut start_lanes = |lanes, head_start| {
        let (sender, inbox) = mpsc::unbounded_channel();
        let inbox = Arc::new(Mutex::new(inbox));
        for _ in 0..lanes {
            loops.spawn("commit", lane(state.clone(), inbox.clone(), head_start));
        }
        sender
    };
    // With two or more, the host prepares one batch while the database writes another.
    let lanes = (state.options().concurrency() / 256).clamp(2, 4);
    Committer {
        fenced: start_lanes(lanes, None),
        locked: start_lanes(2, Some(LOCKED_HEAD_START)),
    }
}

/// Takes batches and writes them. The other lanes take none during a write's `head_start`.
async fn lane(state: Arc<HostState>, inbox: Arc<Mutex<Inbox>>, head_start: Option<Duration>) {
    loop {
        let mut turn = inbox.lock().await;
        let Some(batch) = next_batch(&state, &mut turn).await else {
            return;
        };
        let mut writing = pin!(answer(&state, batch));
        if let Some(head_start) = head_start
            && timeout(head_start, &mut writing).await.is_ok()
        {
            continue;
        }
        drop(turn);
        writing.await;
    }
}

async fn next_batch(state: &HostState, inbox: &mut Inbox) -> Option<Vec<Pending>> {
    let first = inbox.recv().await?;
    let mut bytes = first.report.bytes();
    let mut batch = Vec::with_capacity(MAX_BATCH.min(inbox.len() + 1));
    batch.push(first);
    let mut has_yielded = false;
    while batch.len() < MAX_BATCH && bytes < BATCH_BYTES {
        if let Ok(pending) = inbox.try_recv() {
            bytes += pending.report.bytes();
            batch.push(pending);
            has_yielded = false;
        } else if has_yielded || batch.len() >= state.claims.lock().at_work() {
            break;
        } else {
            // Slots that are ready to run get to join the batch. Nothing is waited for.
            yield_now().await;
            has_yielded = true;
        }
    }
    Some(batch)
}

/// Writes `batch`, and tells each of its slots what became of its claim.
async fn answer(state: &HostState, batch: Vec<Pending>) {
    let mut batches = vec![batch];
    while let Some(mut batch) = batches.pop() {
        let reports: Vec<_> = batch.iter().map(|pending| &pending.report).collect();
        match write(state, &reports).await {
            Ok(claims) => {
                for (pending, claim) in batch.into_iter().zip(claims) {
                    let _ = pending.reply.send(Ok(claim));
                }
            }
            // One bad row must not fail its batch-mates.
            Err(_) if batch.len() > 1 => {
                batches.extend(batch.into_iter().map(|pending| vec![pending]))
            }
            Err(error) => {
                let _ = batch.remove(0).reply.send(Err(error));
            }
        }
    }
}

/// Tries until the database answers. Repeating is safe: a report that got through has moved its
/// fence.
async fn write(state: &HostState, reports: &[&Report]) -> Result<Vec<ClaimState>> {
    let revision = state.presence.scope().revision_id;
    let mut failures = 0;
    let committed = loop {
        match state.store().commit(reports, revision).await {
            Err(error) if error.is_transient() => state.log_failure("record outcomes", &error),
            committed => break committed?,
        }
        failures += 1;
        sleep(PAUSES.after(failures)).await;
    };
    free_claims(state, reports, &committed, failures > 0);
    if committed.has_events {
        state.flush.wake();
    }
    follow_up(state, &committed.runs);
    Ok(committed.claims)
}

/// Frees the claims that have ended all together, so that the job loop claims for all of them at
/// once.
fn free_claims(state: &HostState, reports: &[&Report], committed: &Committed, was_repeated: bool) {
    let mut claims = state.claims.lock();
    let held = claims.len();
    for (report, claim) in reports.iter().zip(&committed.claims) {
        let Some(token) = report.job.claim_token else {
            continue;
        };
        if !matches!(claim, ClaimState::Holding(_)) {
            claims.remove(token);
        }
        // The first try may have gone through, and left the job with a claim that its slot now
        // gives up.
        if was_repeated && *claim == ClaimState::Lost {
            state.dispatch.hand_back(token..token + 1);
        }
    }
    if claims.len() < held {
        state.dispatch.slot_is_free();
    }
}
