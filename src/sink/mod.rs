//! Where events go.

mod log;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "webhook")]
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use crate::{Error, Event, Result, text::trim_setting};

/// Takes events, at least once each and in order for each run.
#[async_trait]
pub trait EventSink: Send + Sync + 'static {
    /// Names the destination. Hosts deliver a workflow's events only if their sinks have the name
    /// recorded for it. Only a hash of it is stored.
    fn destination(&self) -> String;

    /// The most events that one call can take. It is asked before each call.
    fn max_batch(&self) -> usize {
        usize::MAX
    }

    /// Delivers `events` in their order, and returns once they are safe. After an error all of them
    /// come again. Calls may overlap, but never for the same run. A call is dropped if it takes
    /// over 10 s, which counts as a failure, or if the host loses its claim on the events.
    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError>;
}

/// Why a sink did not take a batch. The text is shown in the pool's status, so keep credentials
/// out of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// No event would have got through. The host backs off.
    #[error("{0}")]
    Unavailable(String),
    /// Something in the batch may be the cause. The host splits it, so that a bad event fails
    /// alone.
    #[error("{0}")]
    Refused(String),
    /// The sink asks for a pause. No host sends it these workflows' events until that is over.
    #[error("{reason}")]
    Busy {
        /// What it said.
        reason: String,
        /// How long to wait. More than an hour counts as an hour.
        retry_after: Duration,
    },
}

pub(crate) fn fingerprint(sink: &dyn EventSink) -> String {
    hex::encode(&Sha256::digest(sink.destination())[..16])
}

/// The built-in sink for `url`. `secret` signs webhooks.
pub(crate) fn from_url(url: &str, secret: Option<&str>) -> Result<Arc<dyn EventSink>> {
    const SCHEMES: &str = "must start with http://, https://, nats:// or log:";
    let wrong = |why: &str| Error::invalid_config(format!("the event sink {why}"));
    let url = url::Url::parse(trim_setting(url))
        .map_err(|error| wrong(&format!("{SCHEMES}, and be a URL: {error}")))?;
    match (url.scheme(), secret.map(trim_setting)) {
        #[cfg(not(feature = "webhook"))]
        ("http" | "https", _) => Err(wrong(
            "needs a worker built with hostpool's `webhook` feature",
        )),
        #[cfg(feature = "webhook")]
        ("http" | "https", secret) => {
            Ok(Arc::new(webhook::Webhook::new(url, secret).map_err(wrong)?))
        }
        (_, Some(_)) => Err(wrong("takes a signing secret only if it is a webhook")),
        ("log", _) => Ok(Arc::new(log::Log)),
        #[cfg(feature = "nats")]
        ("nats" | "tls", _) => Ok(Arc::new(nats::Nats::new(url).map_err(wrong)?)),
        #[cfg(not(feature = "nats"))]
        ("nats" | "tls", _) => Err(wrong("needs a worker built with hostpool's `nats` feature")),
        _ => Err(wrong(SCHEMES)),
    }
}

/// `url` without its user and password, which may change while the destination stays the same.
#[cfg(any(feature = "nats", feature = "webhook"))]
fn without_credentials(url: &url::Url) -> String {
    let mut url = url.clone();
    // These fail only for a URL that cannot have either.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.into()
}
