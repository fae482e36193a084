//! Watches the pools, and keeps a task for each.

use std::sync::Arc;

use futures::StreamExt;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Barrier;
use tracing::Instrument;

use super::crd::{CLASS_LABEL, REQUEST_ANNOTATIONS, WorkflowHostPool};
use super::observe::watch;
use super::reconciler::Reconciler;
use super::resources::Owner;
use super::tasks::{PoolTasks, WatchedPool};
use super::term::Term;

/// A pool in a form that any object has, so that a malformed one neither ends the watch nor loses
/// its status.
#[derive(Resource, Deserialize, Clone, Debug)]
#[resource(inherit = WorkflowHostPool)]
struct UnparsedPool {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl UnparsedPool {
    /// Drops the metadata that nothing reads, which is larger than all the rest.
    fn parse(self) -> WatchedPool {
        let mut metadata = ObjectMeta {
            managed_fields: None,
            ..self.metadata
        };
        if let Some(annotations) = &mut metadata.annotations {
            annotations.retain(|key, _| REQUEST_ANNOTATIONS.contains(&key.as_str()));
        }
        let spec =
            serde_path_to_error::deserialize(self.spec).map_err(|error| format!("spec.{error}"));
        WatchedPool {
            metadata,
            spec,
            status: serde_json::from_value(self.status).unwrap_or_default(),
        }
    }
}

/// Reconciles the pools of `namespaces`, where `None` stands for all. Dropping the future stops
/// every task.
pub(crate) async fn run(term: Arc<Term>, namespaces: &[Option<&str>], class: Option<&str>) {
    struct StopTasks<'a>(&'a PoolTasks);
    impl Drop for StopTasks<'_> {
        fn drop(&mut self) {
            self.0.stop_all();
        }
    }
    let _stop = StopTasks(&term.pools);

    let selector = class.map_or_else(
        || format!("!{CLASS_LABEL}"),
        |class| format!("{CLASS_LABEL}={class}"),
    );
    futures::future::join_all(namespaces.iter().map(async |&namespace| {
        // A pool is left alone until all its children are known, or it would seem to have none.
        let listed = Barrier::new(watch::KINDS + 1);
        tokio::join!(
            watch::children(
                &term.children,
                &term.cluster.client,
                namespace,
                &term.pools,
                &listed
            ),
            async {
                listed.wait().await;
                watch_pools(&term, namespace, &selector).await;
            }
        );
    }))
    .await;
}

async fn watch_pools(term: &Arc<Term>, namespace: Option<&str>, selector: &str) {
    let mut events = Box::pin(watch::events::<UnparsedPool>(
        &term.cluster.client,
        namespace,
        selector,
    ));
    while let Some(event) = events.next().await {
        match event {
            Event::Init => term.pools.begin_listing(namespace),
            Event::InitDone => term.pools.end_listing(namespace),
            Event::InitApply(object) | Event::Apply(object)
                if object.meta().deletion_timestamp.is_none() =>
            {
                let owner = Owner::of(object.meta());
                term.pools.update(&owner, object.parse(), |inbox| {
                    let span = tracing::info_span!("pool", pool = owner.key());
                    let reconciler = Reconciler::new(term.clone(), owner.clone(), inbox);
                    tokio::spawn(reconciler.run().instrument(span))
                });
            }
            // Kubernetes deletes its children, which drains its pods. Its runs stay.
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                term.pools.stop(&Owner::of(object.meta()));
            }
        }
    }
}
