//! The children and pods of all pools, kept up to date by watches.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Barrier;

pub(crate) use super::index::{Child, Index};
pub(crate) use super::pod::DELETION_COST;
use super::pod::{self, PodView};
use crate::operator::cluster::explain;
use crate::operator::crd::{POOL_LABEL, Profile, RevisionState, WorkflowHostRevision};
use crate::operator::plan::{self, Ending};
use crate::operator::resources::Owner;
use crate::operator::resources::deployment::KUBECTL_RESTART;

/// How many watches `Children::watch` runs.
pub(crate) const KINDS: usize = 5;
/// How long the ending of a deleted pod is kept, in case its database cannot be read just then.
const REMEMBER_ENDINGS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct Children {
    /// `None` for a record that cannot be read.
    pub records: Index<Option<Record>>,
    pub deployments: Index<DeploymentView>,
    pub budgets: Index<()>,
    pub config_maps: Index<()>,
    pub pods: Index<PodView>,
    departed: Mutex<Vec<Departed>>,
}

/// The ending of a pod that has been deleted.
struct Departed {
    at: Instant,
    pool: String,
    ending: Ending,
}

/// A record without its template and files, which are fetched when they are needed.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub profile: Arc<Profile>,
    pub state: RevisionState,
}

#[derive(Clone, Debug)]
pub(crate) struct DeploymentView {
    pub deployment: plan::Deployment,
    pub kubectl_restart: Option<String>,
}

/// A kind of child that is cached.
pub(crate) trait Cached:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + DeserializeOwned
    + Debug
    + Send
    + 'static
{
    type View: Clone;
    fn index(children: &Children) -> &Index<Self::View>;
    fn view(&self) -> Self::View;
    fn on_delete(&self, _: &Children) {}
}

impl Cached for DeserializeGuard<WorkflowHostRevision> {
    type View = Option<Record>;

    fn index(children: &Children) -> &Index<Self::View> {
        &children.records
    }

    fn view(&self) -> Self::View {
        let spec = &self.0.as_ref().ok()?.spec;
        Some(Record {
            profile: Arc::new(spec.profile.clone()),
            state: spec.state.clone(),
        })
    }
}

impl Cached for Deployment {
    type View = DeploymentView;

    fn index(children: &Children) -> &Index<Self::View> {
        &children.deployments
    }

    fn view(&self) -> DeploymentView {
        let (spec, status) = (self.spec.as_ref(), self.status.as_ref());
        let conditions = status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let refusal = conditions
            .clone()
            .find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        let annotations =
            spec.and_then(|spec| spec.template.metadata.as_ref()?.annotations.as_ref());
        DeploymentView {
            deployment: plan::Deployment {
                replicas: spec
                    .and_then(|spec| spec.replicas)
                    .unwrap_or(0)
                    .unsigned_abs(),
                restarting: status.is_some_and(|status| {
                    status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0)
                }),
                lagging: status.and_then(|status| status.observed_generation)
                    < self.metadata.generation,
                trouble: refusal.and_then(|condition| condition.message.clone()),
            },
            kubectl_restart: annotations
                .and_then(|annotations| annotations.get(KUBECTL_RESTART).cloned()),
        }
    }
}

impl Cached for PartialObjectMeta<PodDisruptionBudget> {
    type View = ();

    fn index(children: &Children) -> &Index<()> {
        &children.budgets
    }

    fn view(&self) {}
}

impl Cached for PartialObjectMeta<ConfigMap> {
    type View = ();

    fn index(children: &Children) -> &Index<()> {
        &children.config_maps
    }

    fn view(&self) {}
}

impl Cached for Pod {
    type View = PodView;

    fn index(children: &Children) -> &Index<PodView> {
        &children.pods
    }

    fn view(&self) -> PodView {
        pod::view(self)
    }

    fn on_delete(&self, children: &Children) {
        let mut departed = children.departed.lock();
        departed.retain(|pod| pod.at.elapsed() < REMEMBER_ENDINGS);
        if let (Some(ending), Some(pool)) = (self.view().ending, self.labels().get(POOL_LABEL)) {
            departed.push(Departed {
                at: Instant::now(),
                pool: pool.clone(),
                ending,
            });
        }
    }
}

/// Who is told of changes.
pub(crate) trait Listener: Sync {
    fn child_changed(&self, namespace: &str, pool: &str);
    /// Any ConfigMap that is no child, since it may hold a pool's workflows.
    fn other_changed(&self, namespace: &str, name: &str);
}

impl Children {
    /// Watches one namespace, or all, for ever. Each watch waits at `listed` once, when it has seen everything.
    pub async fn watch(
        &self,
        client: &Client,
        namespace: Option<&str>,
        listener: &impl Listener,
        listed: &Barrier,
    ) {
        let watch = Watch {
            children: self,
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

    /// A pool's revisions in the order of their names, as if their Secrets were unchanged.
    pub fn revisions(&self, owner: &Owner) -> Vec<plan::Revision> {
        let (deployments, pods) = (self.deployments.of(owner), self.pods.of(owner));
        let records = self
            .records
            .of(owner)
            .into_iter()
            .filter(|record| record.belongs_to(owner));
        let revisions = records.filter_map(
            |Child {
                 revision: name,
                 view,
                 ..
             }| {
                let Record { profile, state } = view?;
                let deployment = deployments
                    .iter()
                    .find(|child| child.revision == name && child.belongs_to(owner));
                Some(plan::Revision {
                    profile,
                    secrets: Ok(state.launch.secrets.clone().unwrap_or_default()),
                    state,
                    deployment: deployment.map(|child| child.view.deployment.clone()),
                    pods: pods
                        .iter()
                        .filter(|child| child.revision == name)
                        .map(|child| child.view.pod.clone())
                        .collect(),
                    name,
                })
            },
        );
        revisions.collect()
    }

    /// The endings of a pool's pods, those that were deleted lately too.
    pub fn endings(&self, owner: &Owner) -> Vec<Ending> {
        let present = self
            .pods
            .of(owner)
            .into_iter()
            .filter_map(|pod| pod.view.ending);
        let departed = self.departed.lock();
        present
            .chain(
                departed
                    .iter()
                    .filter(|pod| pod.pool == owner.name)
                    .map(|pod| pod.ending.clone()),
            )
            .collect()
    }
}

struct Watch<'a, L> {
    children: &'a Children,
    client: &'a Client,
    namespace: Option<&'a str>,
    listener: &'a L,
    listed: &'a Barrier,
}

impl<L: Listener> Watch<'_, L> {
    async fn run<K: Cached>(&self, selector: &str) {
        let index = K::index(self.children);
        let mut first_listing = Some(self.listed);
        let mut events = Box::pin(events::<K>(self.client, self.namespace, selector));
        while let Some(event) = events.next().await {
            match event {
                Event::Init => index.begin_listing(self.namespace),
                Event::InitApply(object) | Event::Apply(object) => {
                    index.watched(object.meta(), object.view());
                    self.tell(object.meta());
                }
                Event::Delete(object) => {
                    object.on_delete(self.children);
                    index.remove(object.meta());
                    self.tell(object.meta());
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

    fn tell(&self, metadata: &ObjectMeta) {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        match metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(POOL_LABEL))
        {
            Some(pool) => self.listener.child_changed(namespace, pool),
            None => self
                .listener
                .other_changed(namespace, metadata.name.as_deref().unwrap_or_default()),
        }
    }
}

/// The events of a kind in one namespace, or in all. Errors are logged and retried, so the stream never ends.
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
    let api = namespace.map_or_else(
        || Api::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    );
    // Small pages, because a whole page is in memory at once.
    let config = watcher::Config::default().labels(selector).page_size(25);
    watcher::watcher(api, config).default_backoff().filter_map(|event| {
        let kind = K::plural(&());
        match &event {
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                tracing::error!("the cluster has no {kind}: install them with `hostpool-operator crd | kubectl apply -f -`");
            }
            Err(watcher::Error::InitialListFailed(error)) => tracing::error!("cannot list {kind}: {}", explain(error)),
            Err(error) => tracing::warn!("the watch of {kind} starts over: {error}"),
            Ok(_) => {}
        }
        std::future::ready(event.ok())
    })
}
