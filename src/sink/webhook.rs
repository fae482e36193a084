//! The webhook sink: CloudEvents in batches or one by one, signed as Standard Webhooks say.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{EventSink, SinkError, without_credentials};
use crate::error::with_sources;
use crate::{Event, Timestamp, net::outbound};

const BATCH: &str = "application/cloudevents-batch+json; charset=utf-8";
const SINGLE: &str = "application/cloudevents+json; charset=utf-8";

pub(super) struct Webhook {
    url: url::Url,
    key: Option<Vec<u8>>,
    /// The URL asks for one event a request.
    is_always_single: bool,
    /// The receiver has answered a batch with 415.
    has_refused_batches: AtomicBool,
}

impl Webhook {
    /// A URL that ends in `#single` gets one event a request.
    pub fn new(mut url: url::Url, secret: Option<&str>) -> Result<Self, &'static str> {
        let is_always_single = match url.fragment() {
            None => false,
            Some("single") => true,
            Some(_) => return Err("can have only `single` after its `#`"),
        };
        // The destination is the same in either mode.
        url.set_fragment(None);
        Ok(Self {
            url,
            key: secret.map(key_from).transpose()?,
            is_always_single,
            has_refused_batches: false.into(),
        })
    }

    fn is_single(&self) -> bool {
        self.is_always_single || self.has_refused_batches.load(Relaxed)
    }

    async fn post(&self, content_type: &str, body: Vec<u8>) -> Result<Reply, SinkError> {
        // The same only for the same body, since a receiver may drop a message whose id it has
        // seen.
        let id = format!("msg_{}", hex::encode(&Sha256::digest(&body)[..16]));
        let timestamp = Timestamp::now().micros() / 1_000_000;
        let mut request = outbound::client_for(&self.url)
            .map_err(SinkError::Unavailable)?
            .post(self.url.clone())
            .header("content-type", content_type)
            .header("webhook-id", &id)
            .header("webhook-timestamp", timestamp);
        if let Some(key) = &self.key {
            request = request.header("webhook-signature", sign(key, &id, timestamp, &body));
        }
        let response = request
            .body(body)
            .send()
            .await
            .map_err(|error| SinkError::Unavailable(with_sources(&error.without_url())))?;
        let reply = Reply {
            status: response.status(),
            retry_after: outbound::retry_after(response.headers()),
        };
        // Reading a short reply to its end lets the connection be used again.
        let _ = outbound::read_up_to(response, 16 * 1024).await;
        Ok(reply)
    }
}

#[async_trait]
impl EventSink for Webhook {
    fn destination(&self) -> String {
        without_credentials(&self.url)
    }

    fn max_batch(&self) -> usize {
        if self.is_single() { 1 } else { usize::MAX }
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        if !self.is_single() {
            let reply = self.post(BATCH, to_json(&events)?).await?;
            if reply.status != StatusCode::UNSUPPORTED_MEDIA_TYPE {
                return reply.into_result();
            }
            self.has_refused_batches.store(true, Relaxed);
        }
        let [event] = events else {
            // The host splits it, and so knows which events got through.
            return Err(SinkError::Refused("the receiver takes no batches".into()));
        };
        let reply = self.post(SINGLE, to_json(event)?).await?;
        if reply.status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            // Then batches were not the trouble, and may be all that it takes once it is mended.
            self.has_refused_batches.store(false, Relaxed);
        }
        reply.into_result()
    }
}

struct Reply {
    status: StatusCode,
    retry_after: Option<Duration>,
}

impl Reply {
    fn into_result(self) -> Result<(), SinkError> {
        if self.status.is_success() {
            return Ok(());
        }
        let code = self.status.as_u16();
        let reason = format!("HTTP {code}");
        Err(match (code, self.retry_after) {
            (429 | 503, Some(retry_after)) => SinkError::Busy {
                reason,
                retry_after,
            },
            (400 | 409 | 413 | 422 | 500, _) => SinkError::Refused(reason),
            _ => SinkError::Unavailable(reason),
        })
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, SinkError> {
    serde_json::to_vec(value).map_err(|error| SinkError::Refused(error.to_string()))
}

/// A secret that starts with `whsec_` is Base64, as the standard has it. Any other is the key.
fn key_from(secret: &str) -> Result<Vec<u8>, &'static str> {
    match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| "has a `whsec_` signing secret that is not Base64"),
        None if secret.is_empty() => Err("has an empty signing secret"),
        None => Ok(secret.into()),
    }
}

fn sign(key: &[u8], id: &str, timestamp: i64, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{timestamp}.").as_bytes());
    mac.update(body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}
