//! A webhook that pods can reach, and that can be made to misbehave.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::watch;
use uuid::Uuid;

use super::host_ip;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Up,
    /// Answers 503.
    Down,
    /// Holds each request for as long as this mode lasts, then refuses it.
    Hanging,
    /// Takes the events but answers 503, like a receiver whose reply is lost.
    Forgetful,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Event {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub subject: Uuid,
    #[serde(deserialize_with = "number_in_string")]
    pub sequence: u32,
}

fn number_in_string<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}

/// Each run's events, as they arrived.
pub type Events = HashMap<Uuid, Vec<Event>>;

#[derive(Clone)]
pub struct Receiver {
    address: SocketAddr,
    mode: watch::Sender<Mode>,
    events: Arc<Mutex<Events>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((host_ip(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let receiver = Self {
            address,
            mode: watch::Sender::new(Mode::Up),
            events: Arc::default(),
        };
        let app = Router::new()
            .route("/", post(receive))
            .layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, app.with_state(receiver.clone())).into_future());
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock()
    }

    /// Whether the last event of each of these runs has arrived.
    pub fn saw_complete(&self, runs: &[Uuid]) -> bool {
        let events = self.events();
        let is_last = |event: &Event| event.kind == "dev.hostpool.workflow.completed";
        runs.iter().all(|run| {
            events
                .get(run)
                .is_some_and(|events| events.iter().any(is_last))
        })
    }
}

async fn receive(State(receiver): State<Receiver>, body: Bytes) -> StatusCode {
    let mode = *receiver.mode.borrow();
    if matches!(mode, Mode::Up | Mode::Forgetful) {
        let batch: Vec<Event> = serde_json::from_slice(&body).unwrap();
        let mut events = receiver.events();
        batch
            .into_iter()
            .for_each(|event| events.entry(event.subject).or_default().push(event));
    }
    if mode == Mode::Hanging {
        receiver
            .mode
            .subscribe()
            .wait_for(|&mode| mode != Mode::Hanging)
            .await
            .unwrap();
    }
    if mode == Mode::Up {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}
