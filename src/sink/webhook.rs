//! The webhook sink: CloudEvents batches, signed as Standard Webhooks say.

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::{EventSink, SinkError, without_credentials};
use crate::error::with_sources;
use crate::{Event, Timestamp, net::outbound};

pub(super) struct Webhook {
    url: url::Url,
    key: Option<Vec<u8>>,
}

impl Webhook {
    /// A secret that starts with `whsec_` is Base64, as the standard has it. Any other is the key itself.
    pub fn new(url: url::Url, secret: Option<&str>) -> Result<Self, &'static str> {
        let key = secret.map(|secret| match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| "has a `whsec_` signing secret that is not Base64"),
            None if secret.is_empty() => Err("has an empty signing secret"),
            None => Ok(secret.into()),
        });
        Ok(Self {
            url,
            key: key.transpose()?,
        })
    }
}

fn sign(key: &[u8], id: &str, timestamp: i64, body: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(
            mac.chain_update(format!("{id}.{timestamp}."))
                .chain_update(body)
                .finalize()
                .into_bytes()
        )
    )
}

#[async_trait]
impl EventSink for Webhook {
    fn destination(&self) -> String {
        without_credentials(&self.url)
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        let body =
            serde_json::to_vec(events).map_err(|error| SinkError::Refused(error.to_string()))?;
        // The same only for the same batch, since a receiver may drop a message whose id it has seen.
        let id = format!("msg_{}", hex::encode(&Sha256::digest(&body)[..16]));
        let timestamp = Timestamp::now().micros() / 1_000_000;
        let mut request = outbound::client_for(&self.url)
            .map_err(SinkError::Unavailable)?
            .post(self.url.clone())
            .header(
                "content-type",
                "application/cloudevents-batch+json; charset=utf-8",
            )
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
        let status = response.status();
        // Reading a short reply to its end lets the connection be used again.
        let _ = outbound::read_up_to(response, 16 * 1024).await;
        match status.as_u16() {
            200..300 => Ok(()),
            code @ (400 | 409 | 413 | 422 | 500) => Err(SinkError::Refused(format!("HTTP {code}"))),
            code => Err(SinkError::Unavailable(format!("HTTP {code}"))),
        }
    }
}
