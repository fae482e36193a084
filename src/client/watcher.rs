//! One task that looks out for all the runs that a client waits for.
//!
//! A notice names only the workflow of a run that has ended. Were each waiter to read its run after
//! each notice, a thousand waiters on a busy workflow would read all the time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::model::{Backoff, RunId};
use crate::store::{Channel, Listener, Notice, Store, Subscription};

/// How often the watcher looks without a notice.
pub(super) const POLL: Duration = Duration::from_secs(1);
/// On a busy workflow some run ends all the time, so each look lengthens the pause before the next,
/// until a new wait begins.
const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(1), Duration::from_millis(100));
/// A look at many runs is also followed by this pause for each of them.
const PAUSE_FOR_A_RUN: Duration = Duration::from_micros(50);

/// A client's waits.
#[derive(Default)]
pub(super) struct Waits {
    /// Started by the first wait.
    listener: OnceLock<Listener>,
    /// It lives only while there are waiters.
    watcher: Mutex<Weak<Watcher>>,
}

impl Waits {
    /// Begins to watch a run. Read the run after this, since it may have ended before.
    pub fn begin(&self, store: &Store, run_id: RunId) -> Waiter {
        self.listener.get_or_init(|| store.listen(Channel::Waiters));
        let mut current = self.watcher.lock();
        let watcher = current.upgrade().unwrap_or_else(|| Watcher::start(store));
        *current = Arc::downgrade(&watcher);
        let wait = Arc::new(WaitedRun {
            run_id,
            workflow: OnceLock::new(),
            wake: Notify::new(),
        });
        watcher.table.waits.lock().insert(key(&wait), wait.clone());
        watcher.table.wait_began.notify_one();
        Waiter { watcher, wait }
    }
}

/// One wait, which lasts until this is dropped.
pub(super) struct Waiter {
    watcher: Arc<Watcher>,
    wait: Arc<WaitedRun>,
}

impl Waiter {
    /// Until its workflow is known, the end of any run makes the watcher look.
    pub fn set_workflow(&self, workflow: &str) {
        self.wait.workflow.get_or_init(|| workflow.to_owned());
    }

    /// Waits until the run is worth reading again.
    pub async fn woken(&self) {
        loop {
            let task_ended = self.watcher.keep_running();
            tokio::select! {
                biased;
                () = self.wait.wake.notified() => return,
                () = task_ended.cancelled() => {}
            }
            // If this runtime is the one that is shutting down, a new task ends at once as well.
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.watcher.table.waits.lock().remove(&key(&self.wait));
    }
}

struct WaitedRun {
    run_id: RunId,
    workflow: OnceLock<String>,
    wake: Notify,
}

fn key(wait: &Arc<WaitedRun>) -> usize {
    Arc::as_ptr(wait).addr()
}

struct Watcher {
    store: Store,
    table: Arc<WaitTable>,
    task: Mutex<Task>,
}

/// It runs on the runtime of one waiter, which may shut down while those of others go on.
struct Task {
    ended: CancellationToken,
    /// Ends the task between two looks, since a dropped statement costs its connection.
    _stop: DropGuard,
}

#[derive(Default)]
struct WaitTable {
    waits: Mutex<HashMap<usize, Arc<WaitedRun>>>,
    wait_began: Notify,
}

impl Watcher {
    fn start(store: &Store) -> Arc<Self> {
        let table = Arc::new(WaitTable::default());
        Arc::new(Self {
            store: store.clone(),
            task: Mutex::new(Task::spawn(store, &table)),
            table,
        })
    }

    /// Starts another task if the last has ended. The token says when the present one does.
    fn keep_running(&self) -> CancellationToken {
        let mut task = self.task.lock();
        if task.ended.is_cancelled() {
            *task = Task::spawn(&self.store, &self.table);
        }
        task.ended.clone()
    }
}

impl Task {
    fn spawn(store: &Store, table: &Arc<WaitTable>) -> Self {
        let stop = CancellationToken::new();
        let ended = CancellationToken::new();
        let watch = table
            .clone()
            .watch(store.clone(), store.subscribe(), stop.clone());
        let on_end = ended.clone().drop_guard();
        tokio::spawn(async move {
            let _on_end = on_end;
            watch.await;
        });
        Self {
            ended,
            _stop: stop.drop_guard(),
        }
    }
}

impl WaitTable {
    async fn watch(
        self: Arc<Self>,
        store: Store,
        mut notices: Subscription,
        stop: CancellationToken,
    ) {
        let mut looks = 0;
        loop {
            let due = self.until_look_is_due(&mut notices, &mut looks);
            if stop.run_until_cancelled(due).await.is_none() {
                return;
            }
            notices.skip_waiting();
            self.look(&store).await;
            looks = looks.saturating_add(1);
        }
    }

    async fn until_look_is_due(&self, notices: &mut Subscription, looks: &mut u32) {
        let last_look = Instant::now();
        let relevant = async { while !self.is_relevant(&notices.next().await) {} };
        let _ = timeout(POLL, relevant).await;
        tokio::select! {
            biased;
            () = self.wait_began.notified() => *looks = 0,
            () = sleep_until(last_look + PAUSES.after(*looks)) => {}
        }
    }

    fn is_relevant(&self, notice: &Notice) -> bool {
        match notice {
            Notice::Finished(workflow) => {
                let waits = self.waits.lock();
                waits
                    .values()
                    .any(|wait| wait.workflow.get().is_none_or(|own| own == workflow))
            }
            Notice::Resync => true,
            _ => false,
        }
    }

    /// Wakes the waiters whose runs have ended or are gone.
    async fn look(&self, store: &Store) {
        let waits: Vec<_> = self.waits.lock().values().cloned().collect();
        // A lone waiter does the looking itself, which spares it a round trip.
        if waits.len() <= 1 {
            waits.iter().for_each(|only| only.wake.notify_one());
            return;
        }
        let run_ids: HashSet<_> = waits.iter().map(|wait| wait.run_id).collect();
        let run_ids = Vec::from_iter(run_ids);
        let runs = match store.run_summaries(&run_ids).await {
            Ok(runs) => runs,
            Err(error) if error.is_transient() => return,
            // Each waiter will meet the error, and return it.
            Err(_) => vec![],
        };
        let open: HashSet<_> = runs
            .iter()
            .filter(|run| !run.status.is_finished())
            .map(|run| run.run_id)
            .collect();
        for wait in waits.iter().filter(|wait| !open.contains(&wait.run_id)) {
            wait.wake.notify_one();
        }
        let pause = PAUSE_FOR_A_RUN * open.len() as u32;
        // A timer takes a millisecond at least.
        if pause >= Duration::from_millis(1) {
            sleep(pause).await;
        }
    }
}
