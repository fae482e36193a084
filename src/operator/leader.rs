//! Leader election on a Lease.
//!
//! Expiry goes by this process's monotonic clock, from when it last saw the Lease change, so clocks
//! need not agree. A leader that cannot renew steps down well before a standby would take over.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cluster::explain;

/// How often a standby looks at the Lease, which bounds a clean hand-over.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    last_seen: Option<SeenLease>,
}

/// A version of the Lease, and when this process first saw it.
struct SeenLease {
    version: Option<String>,
    since: Instant,
}

impl Election {
    pub fn new(api: Api<Lease>, name: String, duration: Duration) -> Self {
        let identity = format!(
            "{}_{:08x}",
            crate::program::host_name(),
            rand::random::<u32>()
        );
        Self {
            api,
            name,
            identity,
            duration,
            last_seen: None,
        }
    }

    /// Returns once this process leads, with the time at which it asked.
    pub async fn win(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            match timeout(self.renew_deadline(), self.claim()).await {
                Ok(Ok(true)) => return asked,
                Ok(Ok(false)) | Err(_) => sleep(STANDBY_INTERVAL).await,
                Ok(Err(error)) => {
                    tracing::warn!("cannot take the Lease {}: {}", self.name, explain(&error));
                    sleep(self.renew_interval()).await;
                }
            }
        }
    }

    /// Renews the Lease, and returns once this process may no longer act as the leader.
    pub async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + self.renew_deadline();
            let renewal = async {
                sleep(self.renew_interval()).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((asked, Ok(true))) => renewed = asked,
                Ok((_, Err(error))) => {
                    tracing::warn!("cannot renew the Lease {}: {}", self.name, explain(&error))
                }
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// Lets a standby take over at once. If this fails, it does so when the Lease runs out.
    pub async fn release(&self) {
        let release = async {
            loop {
                let mut lease = self.api.get(&self.name).await?;
                let holder = lease.spec.get_or_insert_default().holder_identity.take();
                if holder.as_ref() != Some(&self.identity) {
                    return Ok(());
                }
                match self
                    .api
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await
                {
                    // A renewal was still on its way.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    other => return other.map(drop),
                }
            }
        };
        if let Ok(Err(error)) = timeout(RELEASE_TIMEOUT, release).await {
            tracing::warn!(
                "cannot release the Lease {}: {}",
                self.name,
                explain(&error)
            );
        }
    }

    fn renew_interval(&self) -> Duration {
        self.duration / 7
    }

    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    /// Takes or renews the Lease. False if another holds it.
    async fn claim(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        let exists = found.is_some();
        let mut lease = found.unwrap_or_else(|| Lease {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                ..Default::default()
            },
            spec: None,
        });
        let version = lease.metadata.resource_version.clone();
        let unchanged_since = match &self.last_seen {
            Some(seen) if seen.version == version => seen.since,
            _ => Instant::now(),
        };
        self.last_seen = Some(SeenLease {
            version,
            since: unchanged_since,
        });

        let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let term = spec
                .lease_duration_seconds
                .map_or(self.duration, |seconds| {
                    Duration::from_secs(seconds.unsigned_abs().into())
                });
            if !holder.is_empty() && unchanged_since.elapsed() < term {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |transitions| transitions + 1),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);

        // Either call fails if another process got there first.
        let params = PostParams::default();
        let written = if exists {
            self.api.replace(&self.name, &params, &lease).await
        } else {
            self.api.create(&params, &lease).await
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            other => other.map(|_| true),
        }
    }
}
