//! Finds the cluster and the pool that a command names.

use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};

use super::proxy;
use crate::error::with_sources;
use crate::operator::cluster::explain;
use crate::operator::crd::WorkflowHostPool;
use crate::text::did_you_mean;
use crate::{Error, Reason, Result};

#[derive(Args)]
pub(in crate::cli) struct PoolArgs {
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

impl PoolArgs {
    pub(super) async fn api(&self) -> Result<Api<WorkflowHostPool>> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let mut config = match (&self.kubeconfig, &self.context) {
            (None, None) => Config::infer().await.map_err(no_cluster)?,
            (file, _) => {
                let file = file
                    .as_ref()
                    .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
                    .map_err(no_cluster)?;
                Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(no_cluster)?
            }
        };
        proxy::choose_as_kubectl(&mut config)?;
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| config.default_namespace.clone());
        Ok(Api::namespaced(
            Client::try_from(config).map_err(no_cluster)?,
            &namespace,
        ))
    }

    pub(super) async fn find(&self, api: &Api<WorkflowHostPool>) -> Result<WorkflowHostPool> {
        if let Some(pool) = api.get_opt(&self.name).await.map_err(cluster_error)? {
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

pub(super) fn refusal(pool: &WorkflowHostPool, why: &str) -> Error {
    Error::unsuccessful(format!("pool {} {why}", pool.name_any()))
}

pub(super) fn cluster_error(error: kube::Error) -> Error {
    let cause = Reason::caused_by(explain(&error), error);
    Error::io("cannot use the cluster")(std::io::Error::other(cause))
}

fn no_cluster(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    let message = format!("cannot find a cluster: {}", with_sources(&error));
    Error::invalid_config(Reason::caused_by(message, error))
}
