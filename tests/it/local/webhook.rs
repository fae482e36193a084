//! A webhook that a test can mend.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use hostpool::RunId;
use parking_lot::Mutex;
use serde_json::Value;

use super::{HOSTILE, eventually, serve};

pub struct Webhook {
    pub url: String,
    /// `None` while it refuses.
    taken: Arc<Mutex<Option<Vec<Value>>>>,
}

impl Webhook {
    pub async fn refusing() -> Self {
        let taken: Arc<Mutex<Option<Vec<Value>>>> = Arc::default();
        let shared = taken.clone();
        let receive = async move |Json(events): Json<Vec<Value>>| match shared.lock().as_mut() {
            Some(taken) => {
                taken.extend(events);
                (StatusCode::OK, "")
            }
            None => (StatusCode::SERVICE_UNAVAILABLE, HOSTILE),
        };
        Self {
            url: serve(Router::new().route("/", post(receive))).await,
            taken,
        }
    }

    pub fn mend(&self) {
        *self.taken.lock() = Some(vec![]);
    }

    /// Waits for the event that ends a run, and says whether the run's first came too.
    pub async fn got_first_event_of(&self, run: RunId) -> bool {
        let has = |kind: &str| {
            self.taken
                .lock()
                .iter()
                .flatten()
                .any(|event| event["subject"] == run.to_string() && event["type"] == kind)
        };
        eventually("the run's last event arrives", async || {
            has("dev.hostpool.workflow.completed").then(|| has("dev.hostpool.workflow.created"))
        })
        .await
    }
}
