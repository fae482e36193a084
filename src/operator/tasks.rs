//! The task of each pool, and how it is told of changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::crd::{PoolSpec, PoolStatus};
use super::observe::watch::ChangeListener;
use super::resources::Owner;

/// A pool as the watch last showed it.
pub(crate) struct WatchedPool {
    pub metadata: ObjectMeta,
    /// Or why it cannot be read.
    pub spec: Result<PoolSpec, String>,
    pub status: PoolStatus,
}

/// What a pool's task is told.
pub(crate) struct Inbox {
    pub pool: Mutex<Arc<WatchedPool>>,
    pub workflows_changed: AtomicBool,
    pub wake: Notify,
}

struct PoolTask {
    owner: Owner,
    inbox: Arc<Inbox>,
    /// It has not been seen since a new listing began.
    awaits_relisting: bool,
    _handle: AbortOnDropHandle<()>,
}

impl PoolTask {
    /// `None` stands for all namespaces.
    fn is_in(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| namespace == self.owner.namespace)
    }
}

/// The tasks, by the `namespace/name` of their pools. Removing one stops it.
#[derive(Default)]
pub(crate) struct PoolTasks(Mutex<BTreeMap<String, PoolTask>>);

impl PoolTasks {
    pub fn contains(&self, key: &str) -> bool {
        self.0.lock().contains_key(key)
    }

    /// Hands a pool to its task, which `start` makes if there is none.
    pub fn update(
        &self,
        owner: &Owner,
        pool: WatchedPool,
        start: impl FnOnce(Arc<Inbox>) -> JoinHandle<()>,
    ) {
        let mut tasks = self.0.lock();
        if let Some(task) = tasks.get_mut(&owner.key())
            && task.owner.uid == owner.uid
        {
            task.awaits_relisting = false;
            *task.inbox.pool.lock() = Arc::new(pool);
            task.inbox.wake.notify_one();
            return;
        }
        let inbox = Arc::new(Inbox {
            pool: Mutex::new(Arc::new(pool)),
            workflows_changed: AtomicBool::new(false),
            wake: Notify::new(),
        });
        let task = PoolTask {
            owner: owner.clone(),
            inbox: inbox.clone(),
            awaits_relisting: false,
            _handle: AbortOnDropHandle::new(start(inbox)),
        };
        tasks.insert(owner.key(), task);
    }

    pub fn stop(&self, owner: &Owner) {
        self.0.lock().remove(&owner.key());
    }

    pub fn stop_all(&self) {
        self.0.lock().clear();
    }

    /// Called when a watch of one namespace, or of all, starts over.
    pub fn begin_listing(&self, namespace: Option<&str>) {
        for task in self.0.lock().values_mut() {
            if task.is_in(namespace) {
                task.awaits_relisting = true;
            }
        }
    }

    /// Stops the tasks of the pools that the listing did not show.
    pub fn end_listing(&self, namespace: Option<&str>) {
        self.0
            .lock()
            .retain(|_, task| !(task.awaits_relisting && task.is_in(namespace)));
    }
}

impl ChangeListener for PoolTasks {
    fn child_changed(&self, namespace: &str, pool: &str) {
        if let Some(task) = self.0.lock().get(&format!("{namespace}/{pool}")) {
            task.inbox.wake.notify_one();
        }
    }

    fn config_map_changed(&self, namespace: &str, name: &str) {
        // `0` is the character after `/`.
        let of_namespace = format!("{namespace}/")..format!("{namespace}0");
        for (_, task) in self.0.lock().range(of_namespace) {
            if let Ok(spec) = &task.inbox.pool.lock().spec
                && let Some(workflows) = &spec.workflows
                && workflows.config_map_ref.name == name
            {
                task.inbox.workflows_changed.store(true, Ordering::Relaxed);
                task.inbox.wake.notify_one();
            }
        }
    }
}
