//! Watches the pools, and keeps a task for each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Barrier, Notify};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Context;
use super::crd::{CLASS_LABEL, PoolSpec, PoolStatus, REQUEST_ANNOTATIONS, WorkflowHostPool};
use super::observe::children::{self, Listener};
use super::reconciler::Reconciler;
use super::resources::Owner;

/// A pool as the watch last showed it.
pub(crate) struct Pool {
    pub metadata: ObjectMeta,
    /// Or why it cannot be read.
    pub spec: Result<PoolSpec, String>,
    pub status: PoolStatus,
}

/// A pool in a form that any object has, so that a malformed one neither ends the watch nor loses its status.
#[derive(Resource, Deserialize, Clone, Debug)]
#[resource(inherit = WorkflowHostPool)]
struct Unparsed {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Unparsed {
    /// Drops the metadata that nothing reads, which is larger than all the rest.
    fn parse(self) -> Pool {
        let mut metadata = ObjectMeta {
            managed_fields: None,
            ..self.metadata
        };
        if let Some(annotations) = &mut metadata.annotations {
            annotations.retain(|key, _| REQUEST_ANNOTATIONS.contains(&key.as_str()));
        }
        let spec =
            serde_path_to_error::deserialize(self.spec).map_err(|error| format!("spec.{error}"));
        Pool {
            metadata,
            spec,
            status: serde_json::from_value(self.status).unwrap_or_default(),
        }
    }
}

/// What a pool's task is told.
pub(crate) struct Inbox {
    pub pool: Mutex<Arc<Pool>>,
    pub workflows_changed: AtomicBool,
    pub wake: Notify,
}

struct Task {
    uid: String,
    inbox: Arc<Inbox>,
    /// It has not been seen since a new listing began.
    doubtful: bool,
    _handle: AbortOnDropHandle<()>,
}

/// The tasks, by the `namespace/name` of their pools.
#[derive(Default)]
pub(crate) struct Pools(Mutex<BTreeMap<String, Task>>);

impl Pools {
    pub fn contains(&self, key: &str) -> bool {
        self.0.lock().contains_key(key)
    }
}

impl Listener for Pools {
    fn child_changed(&self, namespace: &str, pool: &str) {
        if let Some(task) = self.0.lock().get(&format!("{namespace}/{pool}")) {
            task.inbox.wake.notify_one();
        }
    }

    fn other_changed(&self, namespace: &str, name: &str) {
        for (_, Task { inbox, .. }) in self
            .0
            .lock()
            .range(format!("{namespace}/")..format!("{namespace}0"))
        {
            let pool = inbox.pool.lock();
            if pool
                .spec
                .iter()
                .flat_map(|spec| &spec.workflows)
                .any(|workflows| workflows.config_map_ref.name == name)
            {
                inbox.workflows_changed.store(true, Ordering::Relaxed);
                inbox.wake.notify_one();
            }
        }
    }
}

/// Reconciles the pools of `namespaces`, or of all if there are none. Dropping the future stops every task.
pub(crate) async fn run(context: Arc<Context>, namespaces: &[String], class: Option<&str>) {
    struct StopTasks<'a>(&'a Pools);
    impl Drop for StopTasks<'_> {
        fn drop(&mut self) {
            self.0.0.lock().clear();
        }
    }
    let _stop = StopTasks(&context.pools);

    let selector = class.map_or_else(
        || format!("!{CLASS_LABEL}"),
        |class| format!("{CLASS_LABEL}={class}"),
    );
    let scopes: Vec<Option<&str>> = if namespaces.is_empty() {
        vec![None]
    } else {
        namespaces.iter().map(|name| Some(&**name)).collect()
    };
    futures::future::join_all(scopes.into_iter().map(async |namespace| {
        // A pool is left alone until all its children are known, or it would seem to have none.
        let listed = Barrier::new(children::KINDS + 1);
        tokio::join!(
            context
                .children
                .watch(&context.cluster.client, namespace, &context.pools, &listed),
            async {
                listed.wait().await;
                watch_pools(&context, namespace, &selector).await;
            }
        );
    }))
    .await;
}

async fn watch_pools(context: &Arc<Context>, namespace: Option<&str>, selector: &str) {
    let in_scope =
        |key: &str| namespace.is_none_or(|namespace| key.split('/').next() == Some(namespace));
    let mut events = Box::pin(children::events::<Unparsed>(
        &context.cluster.client,
        namespace,
        selector,
    ));
    while let Some(event) = events.next().await {
        let mut tasks = context.pools.0.lock();
        match event {
            Event::Init => tasks
                .iter_mut()
                .filter(|(key, _)| in_scope(key))
                .for_each(|(_, task)| task.doubtful = true),
            Event::InitDone => tasks.retain(|key, task| !(task.doubtful && in_scope(key))),
            Event::InitApply(object) | Event::Apply(object)
                if object.meta().deletion_timestamp.is_none() =>
            {
                let owner = owner_of(object.meta());
                let pool = Arc::new(object.parse());
                match tasks
                    .get_mut(&owner.key())
                    .filter(|task| task.uid == owner.uid)
                {
                    Some(task) => {
                        task.doubtful = false;
                        *task.inbox.pool.lock() = pool;
                        task.inbox.wake.notify_one();
                    }
                    None => drop(tasks.insert(owner.key(), start(context, owner, pool))),
                }
            }
            // Kubernetes deletes its children, and so drains its pods. Its runs stay in the database.
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                drop(tasks.remove(&owner_of(object.meta()).key()))
            }
        }
    }
}

fn start(context: &Arc<Context>, owner: Owner, pool: Arc<Pool>) -> Task {
    let inbox = Arc::new(Inbox {
        pool: Mutex::new(pool),
        workflows_changed: AtomicBool::new(false),
        wake: Notify::new(),
    });
    let (uid, span) = (
        owner.uid.clone(),
        tracing::info_span!("pool", pool = owner.key()),
    );
    let task = tokio::spawn(
        Reconciler::new(context.clone(), owner, inbox.clone())
            .run()
            .instrument(span),
    );
    Task {
        uid,
        inbox,
        doubtful: false,
        _handle: AbortOnDropHandle::new(task),
    }
}

fn owner_of(metadata: &ObjectMeta) -> Owner {
    let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &metadata.uid]
        .map(|field| field.clone().unwrap_or_default());
    Owner {
        namespace,
        name,
        uid,
    }
}
