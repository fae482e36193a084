//! The watches that keep the cache of children up to date.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Barrier;

use super::children::{Cached, Children};
use crate::operator::cluster::explain;
use crate::operator::crd::{POOL_LABEL, WorkflowHostRevision};

/// How many watches `children` runs.
pub(crate) const KINDS: usize = 5;

/// Who is told of changes.
pub(crate) trait ChangeListener: Sync {
    fn child_changed(&self, namespace: &str, pool: &str);
    /// Any ConfigMap that is no child, since it may hold a pool's workflows.
    fn config_map_changed(&self, namespace: &str, name: &str);
}

/// Watches one namespace, or all, for ever. Each watch waits at `listed` once, when it has seen
/// everything.
pub(crate) async fn children(
    children: &Children,
    client: &Client,
    namespace: Option<&str>,
    listener: &impl ChangeListener,
    listed: &Barrier,
) {
    let watch = Watch {
        children,
        client,
        namespace,
        listener,
        listed,
    };
    tokio::join!(
        watch.run::<DeserializeGuard<WorkflowHostRevision>>(POOL_LABEL),
        watch.run::<Deployment>(POOL_LABEL),
        watch.run::<PartialObjectMeta<PodDisruptionBudget>>(POOL_LABEL),
        watch.run::<Pod>(POOL_LABEL),
        watch.run::<PartialObjectMeta<ConfigMap>>(""),
    );
}

struct Watch<'a, L> {
    children: &'a Children,
    client: &'a Client,
    namespace: Option<&'a str>,
    listener: &'a L,
    listed: &'a Barrier,
}

impl<L: ChangeListener> Watch<'_, L> {
    async fn run<K: Cached>(&self, selector: &str) {
        let index = K::index(self.children);
        let mut first_listing = Some(self.listed);
        let mut events = Box::pin(events::<K>(self.client, self.namespace, selector));
        while let Some(event) = events.next().await {
            match event {
                Event::Init => index.begin_listing(self.namespace),
                Event::InitApply(object) | Event::Apply(object) => {
                    index.watched(object.meta(), object.summary());
                    self.notify(object.meta());
                }
                Event::Delete(object) => {
                    object.on_delete(self.children);
                    index.remove(object.meta());
                    self.notify(object.meta());
                }
                Event::InitDone => {
                    index.end_listing(self.namespace);
                    if let Some(listed) = first_listing.take() {
                        listed.wait().await;
                    }
                }
            }
        }
    }

    fn notify(&self, metadata: &ObjectMeta) {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        match metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(POOL_LABEL))
        {
            Some(pool) => self.listener.child_changed(namespace, pool),
            None => self
                .listener
                .config_map_changed(namespace, metadata.name.as_deref().unwrap_or_default()),
        }
    }
}

/// The events of a kind in one namespace, or in all. Errors are logged and retried, so the stream
/// never ends.
pub(crate) fn events<K>(
    client: &Client,
    namespace: Option<&str>,
    selector: &str,
) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + 'static,
{
    // Small pages, because a whole page is in memory at once.
    let config = watcher::Config::default().labels(selector).page_size(25);
    watcher::watcher(api(client, namespace), config)
        .default_backoff()
        .filter_map(|event| {
            let event = event.inspect_err(|error| log_failure(&K::plural(&()), error));
            std::future::ready(event.ok())
        })
}

/// A kind in one namespace, or in all.
pub(crate) fn api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

fn log_failure(kind: &str, error: &watcher::Error) {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            tracing::error!(
                "the cluster has no {kind}: \
                 install them with `hostpool-operator crd | kubectl apply -f -`"
            );
        }
        watcher::Error::InitialListFailed(error) => {
            tracing::error!("cannot list {kind}: {}", explain(error))
        }
        error => tracing::warn!("the watch of {kind} starts over: {error}"),
    }
}
