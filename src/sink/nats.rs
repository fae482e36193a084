//! The NATS JetStream sink: a message for each event, on `<prefix>.<workflow>.<event>`.

use std::collections::HashSet;

use async_nats::jetstream::{self, context::PublishErrorKind};
use async_nats::{ConnectOptions, HeaderMap};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::{EventSink, SinkError, without_credentials};
use crate::Event;

pub(super) struct Nats {
    url: url::Url,
    prefix: String,
    /// Made by the first delivery that can, so that a host starts while NATS is down.
    context: OnceCell<jetstream::Context>,
}

impl Nats {
    /// The URL's path is the subjects' prefix.
    pub fn new(url: url::Url) -> Result<Self, &'static str> {
        let prefix = match url.path().trim_matches('/') {
            "" => "hostpool".to_owned(),
            path => path.to_owned(),
        };
        if prefix
            .split('.')
            .any(|token| token.is_empty() || token.contains(['*', '%']))
        {
            return Err("has a path that is no prefix of a NATS subject: write words between dots");
        }
        Ok(Self {
            url,
            prefix,
            context: OnceCell::new(),
        })
    }

    async fn connect(&self) -> Result<jetstream::Context, SinkError> {
        let decode = |text: &str| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let options = match (self.url.username(), self.url.password()) {
            ("", None) => ConnectOptions::new(),
            (token, None) => ConnectOptions::with_token(decode(token)),
            (user, Some(password)) => {
                ConnectOptions::with_user_and_password(decode(user), decode(password))
            }
        };
        let client = options
            .name("hostpool")
            .connect(without_credentials(&self.url))
            .await;
        client
            .map(jetstream::new)
            .map_err(|error| SinkError::Unavailable(format!("NATS: {error}")))
    }

    fn failed(&self, error: jetstream::context::PublishError) -> SinkError {
        // JetStream's codes are like HTTP's: a stream that is full answers 503.
        let answer = std::error::Error::source(&error)
            .and_then(|source| source.downcast_ref::<jetstream::Error>());
        if let Some(answer) = answer.filter(|answer| answer.code() >= 500) {
            return SinkError::Unavailable(format!(
                "NATS: the stream cannot take events: {answer}"
            ));
        }
        match error.kind() {
            PublishErrorKind::StreamNotFound => {
                SinkError::Unavailable(format!("NATS: no JetStream stream takes {}.>", self.prefix))
            }
            PublishErrorKind::MaxPayloadExceeded | PublishErrorKind::Other => {
                SinkError::Refused(format!("NATS: {error}"))
            }
            _ => SinkError::Unavailable(format!("NATS: {error}")),
        }
    }
}

#[async_trait]
impl EventSink for Nats {
    fn destination(&self) -> String {
        without_credentials(&self.url)
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        let context = self.context.get_or_try_init(|| self.connect()).await?;
        let mut left: Vec<_> = events.iter().collect();
        while !left.is_empty() {
            // One event of each run at a time: a later one must not be stored if an earlier one is
            // not.
            let mut runs = HashSet::new();
            let wave: Vec<_> = left
                .extract_if(.., |event| runs.insert(event.run_id()))
                .collect();
            let mut acks = vec![];
            for event in wave {
                let subject = format!(
                    "{}.{}.{}",
                    self.prefix,
                    event.workflow().replace(['.', '*', '>'], "_"),
                    event.name()
                );
                let mut headers = HeaderMap::new();
                headers.insert("Nats-Msg-Id", event.id());
                headers.insert("Content-Type", "application/cloudevents+json");
                let body = serde_json::to_vec(event)
                    .map_err(|error| SinkError::Refused(error.to_string()))?;
                acks.push(
                    context
                        .publish_with_headers(subject, headers, body.into())
                        .await
                        .map_err(|error| self.failed(error))?,
                );
            }
            for ack in acks {
                ack.await.map_err(|error| self.failed(error))?;
            }
        }
        Ok(())
    }
}
