//! `hostpool pool`: shows and steers a pool's rollout. It needs the cluster, and no database.

mod view;

use std::io::IsTerminal;
use std::time::Duration;

use clap::{Args, Subcommand};
use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::WatchStreamExt;
use kube::runtime::wait::await_condition;
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Map, Value, json};

use super::output::{Output, note, write};
use crate::error::with_sources;
use crate::model::Timestamp;
use crate::operator::cluster::explain;
use crate::operator::crd::{
    Phase, REQUEST_ANNOTATIONS, RolloutAction, RolloutRequest, WorkflowHostPool,
};
use crate::text::did_you_mean;
use crate::{Error, Result};

/// How long the operator is given to take up a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
pub(super) enum PoolCommand {
    /// Show a pool's revisions, what holds each, its pods and the health of its sink.
    #[command(
        after_help = "Examples:\n  hostpool pool status billing -n shop\n  kubectl hostpool status billing --watch"
    )]
    Status {
        #[command(flatten)]
        target: PoolArgs,
        /// Show it again whenever it changes.
        #[arg(short, long)]
        watch: bool,
    },
    /// Explain why a pool is or is not ready, and why each revision has the pods that it has.
    Why(PoolArgs),
    /// End the step that a rollout is at.
    #[command(
        after_help = "Examples:\n  hostpool pool promote billing\n  hostpool pool promote billing --full"
    )]
    Promote {
        #[command(flatten)]
        target: PoolArgs,
        /// Skip all remaining steps. The gate must still pass.
        #[arg(long)]
        full: bool,
    },
    /// Give up a rollout, and go back to the current revision.
    Abort(PoolArgs),
    /// Try a failed rollout again, or else replace the pods gracefully.
    Restart(PoolArgs),
}

#[derive(Args)]
pub(super) struct PoolArgs {
    /// The pool's name.
    name: String,
    /// Its namespace. Default: that of the context.
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig's context. Default: the current one.
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file. Default: as for kubectl.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<std::path::PathBuf>,
}

impl PoolCommand {
    pub async fn run(self, output: Output) -> Result<()> {
        let (Self::Status { target, .. }
        | Self::Promote { target, .. }
        | Self::Why(target)
        | Self::Abort(target)
        | Self::Restart(target)) = &self;
        let api = target.api().await?;
        let pool = target.find(&api).await?;
        let show = |pool: &WorkflowHostPool, draw: fn(&WorkflowHostPool) -> String| {
            output.print(&pool.status, |_| draw(pool))
        };
        let action = match self {
            Self::Status { watch: false, .. } => return show(&pool, view::status),
            Self::Why(_) => return show(&pool, view::why),
            Self::Status { watch: true, .. } => {
                let clear = if std::io::stdout().is_terminal() && output == Output::Table {
                    "\x1b[H\x1b[2J"
                } else {
                    ""
                };
                let mut changes = Box::pin(watch_object(api, &pool.name_any()).default_backoff());
                while let Some(change) = changes.next().await {
                    let pool = match change {
                        Ok(Some(pool)) => pool,
                        Ok(None) => break,
                        Err(error) => {
                            note(format_args!(
                                "lost sight of the pool, and trying again: {error}"
                            ));
                            continue;
                        }
                    };
                    write(clear.as_bytes())?;
                    show(&pool, view::status)?;
                }
                return Err(Error::unsuccessful(format!(
                    "pool {} was deleted",
                    pool.name_any()
                )));
            }
            Self::Promote { full: true, .. } => RolloutAction::Promote { step: None },
            Self::Promote { full: false, .. } => {
                let step = pool
                    .status
                    .as_ref()
                    .and_then(|status| status.rollout.as_ref());
                let step = step.ok_or_else(|| {
                    refusal(
                        &pool,
                        "has no rollout at a step; `--full` skips steps that lie ahead",
                    )
                })?;
                RolloutAction::Promote {
                    step: Some(step.step),
                }
            }
            Self::Abort(_) => RolloutAction::Abort,
            Self::Restart(_) => RolloutAction::Restart {
                token: Timestamp::now().to_string(),
            },
        };
        let request = request(&pool, action)?;
        send(api, &pool, &request).await?;
        let done = match request.action {
            RolloutAction::Promote { .. } => "promoted",
            RolloutAction::Abort => "aborted",
            RolloutAction::Restart { .. } => "restarted",
        };
        let (name, revision) = (pool.name_any(), request.revision);
        let said = format!("revision {revision} of pool {name} {done}");
        output.print(
            &json!({"pool": name, "revision": revision, "action": done}),
            |_| said,
        )
    }
}

impl PoolArgs {
    async fn api(&self) -> Result<Api<WorkflowHostPool>> {
        let no_cluster = |error: &dyn std::error::Error| {
            Error::invalid_config(format!("cannot find a cluster: {}", with_sources(error)))
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let config = match (&self.kubeconfig, &self.context) {
            (None, None) => Config::infer().await.map_err(|error| no_cluster(&error))?,
            (file, _) => {
                let file = file
                    .as_ref()
                    .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
                    .map_err(|error| no_cluster(&error))?;
                Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(|error| no_cluster(&error))?
            }
        };
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| config.default_namespace.clone());
        Ok(Api::namespaced(
            Client::try_from(config).map_err(|error| no_cluster(&error))?,
            &namespace,
        ))
    }

    async fn find(&self, api: &Api<WorkflowHostPool>) -> Result<WorkflowHostPool> {
        if let Some(pool) = api
            .get_opt(&self.name)
            .await
            .map_err(|error| unreachable(explain(&error)))?
        {
            return Ok(pool);
        }
        let names: Vec<_> = api
            .list_metadata(&Default::default())
            .await
            .into_iter()
            .flatten()
            .map(|pool| pool.name_any())
            .collect();
        let hint = did_you_mean(&self.name, names.iter().map(String::as_str));
        Err(Error::unsuccessful(format!(
            "there is no pool {} in namespace {}{hint}",
            self.name,
            api.namespace().unwrap_or_default()
        )))
    }
}

/// Aims an action at the revision that the spec describes, if it can apply to it.
fn request(pool: &WorkflowHostPool, action: RolloutAction) -> Result<RolloutRequest> {
    let status = pool
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == pool.metadata.generation);
    let status =
        status.ok_or_else(|| refusal(pool, "has a spec that the operator has not seen yet"))?;
    let wanted = status
        .wanted_revision
        .as_ref()
        .and_then(|name| status.revision(name));
    let wanted = wanted.ok_or_else(|| refusal(pool, "has no revision for its spec yet"))?;
    match action {
        RolloutAction::Promote { .. } | RolloutAction::Abort
            if wanted.phase != Phase::Candidate =>
        {
            Err(refusal(pool, "has no rollout under way"))
        }
        RolloutAction::Abort if status.current_revision.is_none() => {
            Err(refusal(pool, "has no earlier revision to go back to"))
        }
        action => Ok(RolloutRequest {
            revision: wanted.name.clone(),
            action,
        }),
    }
}

/// Makes a request, in place of any that waits, and returns once the operator has taken it.
async fn send(
    api: Api<WorkflowHostPool>,
    pool: &WorkflowHostPool,
    request: &RolloutRequest,
) -> Result<()> {
    let (name, (key, value)) = (pool.name_any(), request.annotation());
    let mut annotations: Map<_, _> = REQUEST_ANNOTATIONS
        .iter()
        .map(|key| (key.to_string(), Value::Null))
        .collect();
    annotations.insert(key.into(), value.into());
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    api.patch(&name, &PatchParams::default(), &patch)
        .await
        .map_err(|error| unreachable(explain(&error)))?;

    let is_taken = |pool: Option<&WorkflowHostPool>| {
        pool.is_none_or(|pool| !pool.annotations().contains_key(key))
    };
    match tokio::time::timeout(ANSWER_TIMEOUT, await_condition(api, &name, is_taken)).await {
        Ok(watched) => watched
            .map(drop)
            .map_err(|error| unreachable(with_sources(&error))),
        Err(_) => Err(refusal(
            pool,
            "has the request, but no operator has taken it up: it stands until one does",
        )),
    }
}

fn refusal(pool: &WorkflowHostPool, why: &str) -> Error {
    Error::unsuccessful(format!("pool {} {why}", pool.name_any()))
}

fn unreachable(cause: String) -> Error {
    Error::Io {
        what: "cannot use the cluster".into(),
        cause: std::io::Error::other(cause),
    }
}
