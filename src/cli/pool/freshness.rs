//! Tells whether a pool's status is kept up to date.
//!
//! An operator writes nothing while a pool is quiet, so only its Lease shows that it is there.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::Timestamp;
use kube::Api;

use crate::operator::cluster::explain;
use crate::operator::crd::WorkflowHostPool;

/// A warning, unless the operator that wrote the status is known to be at work.
pub(super) async fn warning(client: kube::Client, pool: &WorkflowHostPool) -> Option<String> {
    let lease = pool.status.as_ref()?.operator_lease.as_ref()?;
    let (namespace, name) = lease.split_once('/')?;
    let leases = Api::<Lease>::namespaced(client, namespace);
    match leases.get_opt(name).await {
        Ok(Some(Lease {
            spec: Some(spec), ..
        })) if is_held(&spec) => None,
        Ok(_) => Some(format!(
            "This status is stale: no operator holds the Lease {lease}. \
             Nothing is scaled, woken or rolled out until one runs."
        )),
        Err(error) => Some(format!(
            "Whether an operator keeps this status up to date is unknown: {}",
            explain(&error)
        )),
    }
}

fn is_held(lease: &LeaseSpec) -> bool {
    let duration = i64::from(lease.lease_duration_seconds.unwrap_or(0));
    let renewed = lease.renew_time.as_ref().map_or(0, |at| at.0.as_second());
    lease.holder_identity.is_some() && Timestamp::now().as_second() <= renewed + duration
}
