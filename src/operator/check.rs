//! `hostpool-operator check`, which `helm test` runs: is an operator at work, with the rights and
//! the definitions that it needs?

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::cluster::explain;
use super::crd::{WorkflowHostPool, WorkflowHostRevision};
use super::observe::watch;
use crate::{Error, Reason, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Lists one object of each kind that the operator watches, in a namespace or in all.
pub(super) async fn can_watch(client: &Client, namespace: Option<&str>) -> Result<()> {
    can_list::<WorkflowHostPool>(client, namespace).await?;
    can_list::<WorkflowHostRevision>(client, namespace).await?;
    can_list::<Deployment>(client, namespace).await?;
    can_list::<PodDisruptionBudget>(client, namespace).await?;
    can_list::<ConfigMap>(client, namespace).await?;
    can_list::<Pod>(client, namespace).await
}

async fn can_list<K>(client: &Client, namespace: Option<&str>) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug,
{
    let api = watch::api::<K>(client, namespace);
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(error) => Err(failure(&format!("cannot list {}", K::plural(&())), error)),
    }
}

/// Waits until the Lease is renewed, and returns its holder. A standby has taken over within
/// `patience`.
pub(super) async fn leader(leases: &Api<Lease>, name: &str, patience: Duration) -> Result<String> {
    let read = async || {
        let lease = leases
            .get_opt(name)
            .await
            .map_err(|error| failure("cannot read the Lease", error))?;
        Ok::<_, Error>(lease.and_then(|lease| lease.spec).unwrap_or_default())
    };
    let renewal = async {
        let first = read().await?;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let lease = read().await?;
            if lease.renew_time != first.renew_time
                && let Some(holder) = lease.holder_identity
            {
                return Ok(holder);
            }
        }
    };
    tokio::time::timeout(patience, renewal)
        .await
        .unwrap_or_else(|_| {
            Err(Error::unsuccessful(format!(
                "no operator renews the Lease {name}: see the operator's pods and their logs"
            )))
        })
}

fn failure(what: &str, error: kube::Error) -> Error {
    let message = format!("{what}: {}", explain(&error));
    Error::unsuccessful(Reason::caused_by(message, error))
}
