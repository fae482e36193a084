//! The operator's way to the API server: bounded in time and in number, so that no pool can hold up
//! another.

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::resources::MANAGER;

/// Each call in flight costs a connection.
const CALLS_AT_ONCE: usize = 8;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Why a pass over a pool did not finish.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconcileError {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error("the API server did not answer within {CALL_TIMEOUT:?}")]
    Timeout,
    #[error(transparent)]
    Database(#[from] crate::Error),
    #[error("the operator met a bug: see its log")]
    Panic,
}

/// The server's own words for a refusal, or else the chain of causes.
pub(crate) fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => crate::error::with_sources(other),
    }
}

pub(crate) struct Cluster {
    pub client: Client,
    calls: Semaphore,
    writes: Counter,
}

impl Cluster {
    pub fn new(client: Client, writes: Counter) -> Self {
        Self {
            client,
            calls: Semaphore::new(CALLS_AT_ONCE),
            writes,
        }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn read<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ReconcileError> {
        let _turn = self.calls.acquire().await;
        Ok(tokio::time::timeout(CALL_TIMEOUT, call)
            .await
            .map_err(|_| ReconcileError::Timeout)??)
    }

    pub async fn write<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ReconcileError> {
        self.writes.inc();
        self.read(call).await
    }
}

pub(super) fn params() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..Default::default()
    }
}

pub(super) fn json_patch(operations: Vec<Value>) -> Patch<Value> {
    Patch::Json(serde_json::from_value(operations.into()).expect("these are JSON Patch operations"))
}
