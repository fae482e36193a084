//! Writes the slots' reports: whatever is ready now, in one transaction.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use super::state::HostState;
use crate::model::job::{JobState, Report, Verdict};
use crate::model::{RunStatus, transition::OpenRun};
use crate::store::Notice;
use crate::{Error, Result};

const MAX_BATCH: usize = 256;

struct Pending {
    report: Report,
    reply: oneshot::Sender<Result<Verdict>>,
}

/// The slots' end of the queues.
#[derive(Clone)]
pub(super) struct Committer {
    fenced: mpsc::UnboundedSender<Pending>,
    /// For reports that need their run's lock, so that the others never wait behind a transaction.
    locked: mpsc::UnboundedSender<Pending>,
}

impl Committer {
    /// Waits out any outage. An error means that this report can never be written, or that the host has stopped.
    pub async fn commit(&self, report: Report) -> Result<Verdict> {
        let (reply, verdict) = oneshot::channel();
        let queue = if report.needs_lock() {
            &self.locked
        } else {
            &self.fenced
        };
        let _ = queue.send(Pending { report, reply });
        verdict.await.unwrap_or(Ok(Verdict::Lost))
    }
}

pub(super) fn start(state: &Arc<HostState>, loops: &mut JoinSet<()>) -> Committer {
    let mut queue = |lanes, head_start| {
        let (sender, receiver) = mpsc::unbounded_channel();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..lanes {
            loops.spawn(lane(state.clone(), receiver.clone(), head_start));
        }
        sender
    };
    // With two or more, the host prepares one batch while the database writes another.
    let lanes = (state.options().concurrency() / 128).clamp(2, 4);
    // The stages of one run would only wait for each other's lock, so a second batch starts only if the first is held up.
    Committer {
        fenced: queue(lanes, None),
        locked: queue(2, Some(Duration::from_millis(10))),
    }
}

type Queue = mpsc::UnboundedReceiver<Pending>;

/// Takes batches and writes them. The other lanes take none during a write's `head_start`.
async fn lane(state: Arc<HostState>, queue: Arc<Mutex<Queue>>, head_start: Option<Duration>) {
    loop {
        let mut turn = queue.lock().await;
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

async fn next_batch(state: &HostState, queue: &mut Queue) -> Option<Vec<Pending>> {
    let mut batch = vec![];
    queue.recv_many(&mut batch, MAX_BATCH).await;
    // Slots that are ready to run get to join the batch. Nothing is waited for.
    while batch.len() < MAX_BATCH && batch.len() < state.claims.lock().len() {
        yield_now().await;
        if queue.is_empty() {
            break;
        }
        let room = MAX_BATCH - batch.len();
        queue.recv_many(&mut batch, room).await;
    }
    (!batch.is_empty()).then_some(batch)
}

/// Writes `batch`, and gives each of its slots the verdict.
async fn answer(state: &HostState, mut batch: Vec<Pending>) {
    let mut batches: Vec<_> = batch
        .extract_if(.., |pending| pending.report.is_heavy())
        .map(|heavy| vec![heavy])
        .collect();
    batches.push(batch);
    while let Some(mut batch) = batches.pop() {
        match write(state, &batch).await {
            Ok(verdicts) => batch
                .into_iter()
                .zip(verdicts)
                .for_each(|(pending, verdict)| drop(pending.reply.send(Ok(verdict)))),
            // One bad row must not fail its batch-mates.
            Err(_) if batch.len() > 1 => {
                batches.extend(batch.into_iter().map(|pending| vec![pending]))
            }
            Err(error) => drop(batch.remove(0).reply.send(Err(error))),
        }
    }
}

/// Tries until the database answers. Repeating is safe, because a report that did get through has moved its fence.
async fn write(state: &HostState, batch: &[Pending]) -> Result<Vec<Verdict>, Error> {
    let reports: Vec<_> = batch.iter().map(|pending| &pending.report).collect();
    if reports.is_empty() {
        return Ok(vec![]);
    }
    let (mut pause, mut is_repeat) = (Duration::from_millis(20), false);
    let committed = loop {
        match state.store().commit(&reports).await {
            Err(error) if error.is_transient() => state.complain("record outcomes", &error),
            committed => break committed?,
        }
        tokio::time::sleep(pause).await;
        (pause, is_repeat) = ((pause * 2).min(Duration::from_secs(1)), true);
    };
    let mut claims = state.claims.lock();
    let held = claims.len();
    for (token, verdict) in reports
        .iter()
        .filter_map(|report| report.job.token)
        .zip(&committed.verdicts)
    {
        // Freed here, all together, so that the job loop claims for all of them at once.
        if !matches!(verdict, Verdict::Holding(_)) {
            claims.remove(token);
        }
        // The first try may have gone through, and left the job with a claim that its slot now gives up.
        if is_repeat && *verdict == Verdict::Lost {
            state.doubt(token..token + 1);
        }
    }
    if claims.len() < held {
        state.bells.dispatch.notify_one();
    }
    drop(claims);
    if committed.has_events {
        state.bells.flush.notify_one();
    }
    follow_up(state, &committed.runs);
    Ok(committed.verdicts)
}

/// Tells this host's loops, and other processes, what `runs` have left for them.
fn follow_up(state: &HostState, runs: &[OpenRun]) {
    let (mut finished, mut for_peers) = (HashSet::new(), HashSet::new());
    let (mut has_jobs, mut next_timer) = (false, None);
    let view = state.view.read();
    for run in runs {
        let workflow = &run.definition.pair.workflow;
        if run.change.end.is_some() {
            finished.insert(workflow);
        }
        for job in run.changed_jobs() {
            match (job.state, job.lease_until) {
                (JobState::Ready, Some(yielded_until)) => {
                    state.peek_in(yielded_until.since(run.now) + Duration::from_millis(1))
                }
                (JobState::Ready, None) => has_jobs = true,
                _ => next_timer = next_timer.into_iter().chain(job.wake_at).min(),
            }
            if matches!(job.state, JobState::Ready | JobState::Suspect)
                && view.fleet.shared.contains(&job.definition_id)
            {
                for_peers.insert(workflow);
            }
        }
    }
    if has_jobs {
        state.jobs_are_ready();
    }
    if let Some(at) = next_timer {
        state.timer_at(at);
    }
    if view
        .holding
        .iter()
        .any(|workflow| finished.contains(workflow))
    {
        state.bells.admit.notify_one();
    }
    for_peers
        .into_iter()
        .for_each(|workflow| state.store().notify_others(Notice::Work(workflow.clone())));
    finished
        .into_iter()
        .for_each(|workflow| state.store().notify(Notice::Finished(workflow.clone())));
    count_ends(state, runs);
}

/// Adds the runs that have ended to the host's tallies and metrics. Gate runs are no sample of real work.
pub(super) fn count_ends(state: &HostState, runs: &[OpenRun]) {
    let mut tallies = state.tallies.lock();
    for (run, (status, _)) in runs
        .iter()
        .filter(|run| run.cursor.queue > 0)
        .filter_map(|run| Some((run, run.change.end.as_ref()?)))
    {
        let tally = tallies.entry(run.definition.id).or_default();
        *(if *status == RunStatus::Completed {
            &mut tally.completed
        } else {
            &mut tally.failed
        }) += 1;
        state.setup.metrics.run_ended(
            &run.definition.pair.workflow,
            *status,
            run.now.since(run.created_at),
        );
    }
}
