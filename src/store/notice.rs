//! Notices: hints that there is something to look at. Nothing depends on one arriving.
//!
//! NOTIFY takes a global lock, so notices are merged, paced, and sent after the commit that they
//! tell of.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Executor;
use sqlx::postgres::PgListener;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Store;
use crate::{BoxError, RunId};

/// A process sends one NOTIFY in this time on average, and a burst of eight at once.
const PACE: Duration = Duration::from_millis(5);
const BURST: Duration = Duration::from_millis(40);
/// How long a listening connection may be silent before it is probed.
const PROBE_AFTER: Duration = Duration::from_secs(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notice {
    /// This workflow has new jobs or events.
    Work(String),
    /// Claims on jobs of this workflow have been ended.
    Revoked(String),
    /// Hosts, routes or what revisions may claim have changed.
    Fleet,
    /// A run of this workflow has ended.
    Finished(String),
    /// Something has come for this run, which a stage that is executing may be waiting for.
    Nudge(RunId),
    /// Notices may have been missed: look at everything.
    Resync,
}

/// Who a notice is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Channel {
    Hosts,
    Waiters,
}

impl Notice {
    fn encode(&self) -> (Channel, &str, String) {
        match self {
            Self::Work(workflow) => (Channel::Hosts, "work", workflow.clone()),
            Self::Revoked(workflow) => (Channel::Hosts, "revoked", workflow.clone()),
            Self::Fleet => (Channel::Hosts, "fleet", String::new()),
            Self::Finished(workflow) => (Channel::Waiters, "finished", workflow.clone()),
            Self::Nudge(run_id) => (Channel::Hosts, "nudge", run_id.to_string()),
            Self::Resync => (Channel::Hosts, "resync", String::new()),
        }
    }

    fn decode(kind: &str, subject: &str) -> Self {
        match kind {
            "work" => Self::Work(subject.into()),
            "revoked" => Self::Revoked(subject.into()),
            "fleet" => Self::Fleet,
            "finished" => Self::Finished(subject.into()),
            "nudge" => subject.parse().map_or(Self::Resync, Self::Nudge),
            _ => Self::Resync,
        }
    }
}

pub(super) struct Notices {
    /// Marks this process's own notices, which its subscribers have already had.
    origin: String,
    local: broadcast::Sender<Notice>,
    unsent: Mutex<HashSet<Notice>>,
    /// When the pace would next allow a NOTIFY, bursts aside. Held while one is sent.
    next_send: tokio::sync::Mutex<Instant>,
    relay: Mutex<Weak<Relay>>,
}

impl Notices {
    pub fn new() -> Self {
        Self {
            origin: format!("{:x}", rand::random::<u64>()),
            local: broadcast::channel(64).0,
            unsent: Mutex::default(),
            next_send: Instant::now().into(),
            relay: Mutex::default(),
        }
    }
}

/// Passes other processes' notices to this one's subscribers, until it is dropped.
pub(crate) struct Listener(Arc<Relay>);

/// The task behind all the listeners of a store, which share one connection.
struct Relay {
    channels: watch::Sender<HashSet<Channel>>,
    connected: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn is_connected(&self) -> bool {
        self.0.connected.load(Ordering::Relaxed)
    }
}

pub(crate) struct Subscription(broadcast::Receiver<Notice>);

impl Subscription {
    pub async fn next(&mut self) -> Notice {
        self.0.recv().await.unwrap_or(Notice::Resync)
    }

    /// Drops the notices that have come so far, for a reader that is about to look anyway.
    pub fn skip_waiting(&mut self) {
        self.0 = self.0.resubscribe();
    }
}

impl Store {
    /// Tells this process's subscribers now, and other processes shortly.
    pub fn notify(&self, notice: Notice) {
        let _ = self.0.notices.local.send(notice.clone());
        self.notify_others(notice);
    }

    pub fn notify_others(&self, notice: Notice) {
        let mut unsent = self.0.notices.unsent.lock();
        if unsent.is_empty() {
            let store = self.clone();
            tokio::spawn(async move { store.send_notices().await });
        }
        unsent.insert(notice);
    }

    /// Sends the notices that wait. A process awaits this before it exits.
    pub async fn send_notices(&self) {
        let notices = &self.0.notices;
        let mut next_send = notices.next_send.lock().await;
        if *next_send > Instant::now() + BURST {
            sleep_until(*next_send - BURST).await;
        }
        let unsent = std::mem::take(&mut *notices.unsent.lock());
        if unsent.is_empty() {
            return;
        }
        *next_send = Instant::now().max(*next_send) + PACE;
        let unsent: Vec<_> = unsent.iter().map(Notice::encode).collect();
        let send = sql!("SELECT pg_notify(channel, payload) FROM $notices n");
        let send = send.table("notices", &unsent, |table| {
            table
                .column("channel", |(channel, ..)| self.channel_name(*channel))
                .column("payload", |(_, kind, subject)| {
                    format!("{} {kind} {subject}", notices.origin)
                })
        });
        if let Err(error) = self.execute(send).await {
            tracing::debug!(%error, "could not send a notification");
        }
    }

    /// The notices of this process, and those of others that a [`Listener`] hears.
    pub fn subscribe(&self) -> Subscription {
        Subscription(self.0.notices.local.subscribe())
    }

    /// Listens on a connection of its own, and makes a new one whenever it is lost.
    /// Behind a transaction pooler that needs a direct URL.
    pub fn listen(&self, channel: Channel) -> Listener {
        let mut shared = self.0.notices.relay.lock();
        let relay = shared
            .upgrade()
            .unwrap_or_else(|| Arc::new(self.start_relay()));
        *shared = Arc::downgrade(&relay);
        relay
            .channels
            .send_if_modified(|channels| channels.insert(channel));
        Listener(relay)
    }

    fn start_relay(&self) -> Relay {
        let (channels, wanted) = watch::channel(HashSet::new());
        let connected = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(self.clone().keep_relaying(wanted, connected.clone()));
        Relay {
            channels,
            connected,
            _task: AbortOnDropHandle::new(task),
        }
    }

    async fn keep_relaying(
        self,
        mut channels: watch::Receiver<HashSet<Channel>>,
        connected: Arc<AtomicBool>,
    ) {
        let connector = self.0.pool.manager();
        while let Some(attempt) = connector.listen().await {
            let outcome = match attempt {
                Ok(mut connection) => {
                    let relay = self.relay(&mut connection.listener, &mut channels, &connected);
                    let outcome = tokio::select! {
                        outcome = relay => outcome,
                        () = connector.listener_recalled() => Ok(()),
                    };
                    connected.store(false, Ordering::Relaxed);
                    connection.close().await;
                    outcome
                }
                Err(error) => Err(error.into()),
            };
            if let Err(error) = outcome {
                tracing::debug!(%error, "not listening for notifications");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn relay(
        &self,
        listener: &mut PgListener,
        channels: &mut watch::Receiver<HashSet<Channel>>,
        connected: &AtomicBool,
    ) -> Result<(), BoxError> {
        loop {
            let wanted = channels.borrow_and_update().clone();
            for channel in wanted {
                timeout(ANSWER_TIMEOUT, listener.listen(&self.channel_name(channel))).await??;
            }
            connected.store(true, Ordering::Relaxed);
            let _ = self.0.notices.local.send(Notice::Resync);
            tokio::select! {
                changed = channels.changed() => changed?,
                lost = self.pass_on(listener) => lost?,
            }
        }
    }

    /// Gives what `listener` hears to the subscribers, until its connection fails.
    async fn pass_on(&self, listener: &mut PgListener) -> Result<(), BoxError> {
        let notices = &self.0.notices;
        loop {
            let Ok(received) = timeout(PROBE_AFTER, listener.try_recv()).await else {
                timeout(ANSWER_TIMEOUT, listener.execute("")).await??;
                continue;
            };
            let notification = received?.ok_or("the connection was lost")?;
            let mut words = notification.payload().splitn(3, ' ');
            if words.next() != Some(&notices.origin) {
                let _ = notices.local.send(Notice::decode(
                    words.next().unwrap_or_default(),
                    words.next().unwrap_or_default(),
                ));
            }
        }
    }

    fn channel_name(&self, channel: Channel) -> String {
        match channel {
            Channel::Hosts => format!("{}_hosts", self.schema()),
            Channel::Waiters => format!("{}_waiters", self.schema()),
        }
    }
}
