//! The `log:` sink: a log line for each event.

use async_trait::async_trait;

use super::{EventSink, SinkError};
use crate::Event;

pub(super) struct Log;

#[async_trait]
impl EventSink for Log {
    fn destination(&self) -> String {
        "log:".into()
    }

    async fn deliver(&self, events: &[Event]) -> Result<(), SinkError> {
        for event in events {
            let cloud_event = serde_json::to_string(event)
                .map_err(|error| SinkError::Refused(error.to_string()))?;
            tracing::info!(run = %event.run_id(), event = %cloud_event, "{}", event.name());
        }
        Ok(())
    }
}
