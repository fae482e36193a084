//! A webhook that keeps each run's events, and refuses them until it is opened.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use hostpool::RunId;
use parking_lot::Mutex;
use serde_json::Value;

use crate::common::loopback::serve;
use crate::common::patience::eventually;

#[derive(Default)]
struct Received {
    is_open: bool,
    /// The types of each run's events, by their numbers.
    types: HashMap<RunId, BTreeMap<usize, String>>,
}

pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Received>>,
}

impl Receiver {
    pub async fn closed() -> Self {
        let received = Arc::new(Mutex::new(Received::default()));
        let shared = received.clone();
        let receive = async move |Json(events): Json<Vec<Value>>| {
            let mut received = shared.lock();
            if !received.is_open {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            for event in events {
                let text = |field: &str| event[field].as_str().unwrap();
                let of_run = received
                    .types
                    .entry(text("subject").parse().unwrap())
                    .or_default();
                of_run.insert(text("sequence").parse().unwrap(), text("type").into());
            }
            StatusCode::OK
        };
        let url = serve(Router::new().route("/", post(receive))).await;
        Self { url, received }
    }

    pub fn open(&self) {
        self.received.lock().is_open = true;
    }

    /// Waits until a run's latest event is of this kind, and checks that none before it is missing.
    pub async fn gets_all_up_to(&self, run: RunId, kind: &str) {
        let types = eventually(&format!("run {run} has sent {kind}"), async || {
            let types = self.received.lock().types.get(&run)?.clone();
            types.last_key_value()?.1.ends_with(kind).then_some(types)
        })
        .await;
        assert!(types.keys().copied().eq(1..=types.len()), "{types:?}");
    }
}
