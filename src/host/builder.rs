//! Setting a host up, and refusing settings that cannot work.

use std::{str::FromStr, sync::Arc};

use super::setup::Setup;
use super::{Host, Inner, metrics::Metrics};
use crate::model::report::LeaseTerms;
use crate::model::{HostOptions, Pair, Timestamp};
use crate::store::hosts::{Identity, RevisionName};
use crate::workflow::execution::{Nudges, PayloadMemory, Services};
use crate::{
    BlobStore, Client, DatabaseConfig, Error, EventSink, Registry, Result, Workflow, sink,
};

/// Which versions a host takes jobs of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Serves {
    /// Those in its registry.
    #[default]
    Registry,
    /// Only these, which must all be in its registry.
    Only(Vec<Pair>),
    /// Any version of the workflows in its registry. It runs those whose stages and groups match,
    /// and defers the rest.
    All,
}

impl FromStr for Serves {
    type Err = Error;

    /// Reads `all` or `workflow@version,...`.
    fn from_str(text: &str) -> Result<Self> {
        if text.trim() == "all" {
            return Ok(Self::All);
        }
        let pairs: Vec<_> = text
            .split(',')
            .filter(|pair| !pair.trim().is_empty())
            .map(str::parse)
            .collect::<Result<_>>()?;
        // More likely an unset shell variable than a wish for a worker that does nothing.
        if pairs.is_empty() {
            return Err(Error::invalid_config(
                "`serves` lists no version, so this worker would do nothing",
            ));
        }
        Ok(Self::Only(pairs))
    }
}

/// Where in a pool a host runs. The operator sets these.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Placement {
    #[arg(long, env = "HOSTPOOL_POOL", hide = true, requires = "revision")]
    pub pool: Option<String>,
    #[arg(long, env = "HOSTPOOL_REVISION", hide = true, requires = "pool")]
    pub revision: Option<String>,
    #[arg(long, env = "HOSTPOOL_POD", hide = true)]
    pub pod: Option<String>,
    #[arg(long, env = "HOSTPOOL_POD_UID", hide = true)]
    pub pod_uid: Option<String>,
}

/// The settings of a [`Host`].
pub struct HostBuilder {
    database: DatabaseConfig,
    registry: Registry,
    options: HostOptions,
    worker_id: Option<String>,
    serves: Serves,
    join: bool,
    placement: Placement,
    sink: Result<Option<Arc<dyn EventSink>>>,
    blobs: Option<Arc<dyn BlobStore>>,
    lingers: bool,
}

impl HostBuilder {
    pub(super) fn new(database: DatabaseConfig, registry: Registry) -> Self {
        Self {
            database,
            registry,
            options: HostOptions::default(),
            worker_id: None,
            serves: Serves::default(),
            join: false,
            placement: Placement::default(),
            sink: Ok(None),
            blobs: None,
            lingers: true,
        }
    }

    /// Its tuning.
    pub fn options(self, options: HostOptions) -> Self {
        Self { options, ..self }
    }

    /// Its label in stages and logs. The default is the machine's host name.
    pub fn worker_id(self, label: impl Into<String>) -> Self {
        Self {
            worker_id: Some(label.into()),
            ..self
        }
    }

    /// Which versions it takes jobs of.
    pub fn serves(self, serves: Serves) -> Self {
        Self { serves, ..self }
    }

    /// Lets it serve workflows that a pool owns.
    pub fn join(self, join: bool) -> Self {
        Self { join, ..self }
    }

    /// Delivers events to a sink of your own.
    pub fn event_sink(self, sink: impl EventSink) -> Self {
        Self {
            sink: Ok(Some(Arc::new(sink))),
            ..self
        }
    }

    /// Delivers events to `http(s)://`, `nats://` or `log:`. A webhook is signed with `secret`.
    pub fn event_sink_url(self, url: &str, secret: Option<&str>) -> Self {
        Self {
            sink: sink::from_url(url, secret).map(Some),
            ..self
        }
    }

    /// Keeps large payloads and artifacts in `blobs` instead of PostgreSQL.
    pub fn blob_store(self, blobs: impl BlobStore) -> Self {
        Self {
            blobs: Some(Arc::new(blobs)),
            ..self
        }
    }

    /// Sets the options that are given, and keeps the others as they were.
    pub(crate) fn override_options(self, given: HostOptions) -> Self {
        Self {
            options: given.or(self.options),
            ..self
        }
    }

    pub(crate) fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Has every wait suspend its stage at once, so that a test can skip it.
    pub(crate) fn without_lingering(self) -> Self {
        Self {
            lingers: false,
            ..self
        }
    }

    /// Checks the settings and the workflows. Nothing connects until [`Host::start`].
    pub fn build(self) -> Result<Host> {
        let Self {
            database,
            registry,
            options,
            worker_id,
            serves,
            join,
            placement,
            sink,
            blobs,
            lingers,
        } = self;
        options.validate()?;
        registry.check()?;
        let served = served(&registry, &serves)?;
        let cap = Some(options.job_absolute_timeout()).filter(|cap| !cap.is_zero());
        if let Some(cap) = cap {
            served
                .iter()
                .try_for_each(|workflow| workflow.check_timeouts(cap))?;
        }
        let sink = sink?;
        let mut client = Client::connect_lazy(database)?;
        if let Some(blobs) = blobs {
            client = client.with_shared_blob_store(blobs);
        }
        let identity = Identity {
            id: uuid::Uuid::nil(),
            worker_id: worker_id.unwrap_or_else(crate::program::host_name),
            revision: placement
                .pool
                .zip(placement.revision)
                .map(|(pool, name)| RevisionName { pool, name }),
            pod: placement.pod,
            pod_uid: placement.pod_uid,
            process_started_at: Timestamp::now(),
            join,
            sink: sink.as_deref().map(sink::fingerprint),
            retention: options.retention.clone(),
        };
        let mut workflows: Vec<_> = served
            .iter()
            .map(|workflow| workflow.id().to_owned())
            .collect();
        workflows.sort();
        workflows.dedup();
        let services = Services {
            store: client.store.clone(),
            blobs: client.blobs.clone(),
            memory: PayloadMemory::new(
                (options.payload_memory() as usize) << 20,
                options.concurrency() as usize,
            ),
            shared_state: registry.state().clone(),
            nudges: Nudges::default(),
            // Of several versions of a workflow the last counts, as it does for the route.
            offered_versions: served
                .iter()
                .map(|workflow| (workflow.id().into(), workflow.version().into()))
                .collect(),
            suspend_fallback: options.suspend_fallback(),
            max_attempts: options.max_attempts(),
        };
        let setup = Setup {
            worker_id: identity.worker_id.as_str().into(),
            terms: LeaseTerms {
                lease: options.stale_lease_threshold(),
                cap,
            },
            serves_all: serves == Serves::All,
            lingers,
            metrics: Metrics::new(
                &served,
                identity
                    .revision
                    .as_ref()
                    .map(|revision| revision.pool.clone()),
            ),
            services: Arc::new(services),
            client,
            identity,
            options,
            served,
            workflows,
            sink,
        };
        Ok(Host(Arc::new(Inner {
            setup: Arc::new(setup),
            lifecycle: Default::default(),
            latest: Default::default(),
        })))
    }
}

/// What is both in the registry and in `serves`.
fn served(registry: &Registry, serves: &Serves) -> Result<Vec<Workflow>> {
    let all = registry.workflows();
    if all.is_empty() {
        return Err(Error::invalid_config(
            "there is no workflow to serve: name a workflow file or folder with -w",
        ));
    }
    let Serves::Only(listed) = serves else {
        return Ok(all.to_vec());
    };
    if let Some(missing) = listed
        .iter()
        .find(|pair| !all.iter().any(|workflow| workflow.pair() == *pair))
    {
        let has: Vec<_> = all
            .iter()
            .map(|workflow| workflow.pair().to_string())
            .collect();
        return Err(Error::invalid_config(format!(
            "`serves` lists {missing}, but this worker has only {}",
            has.join(", ")
        )));
    }
    Ok(all
        .iter()
        .filter(|workflow| listed.contains(workflow.pair()))
        .cloned()
        .collect())
}

impl std::fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostBuilder")
            .field("registry", &self.registry)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
